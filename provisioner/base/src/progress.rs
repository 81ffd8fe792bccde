//! Progress reports for slow operations.

use std::fmt::{self, Display};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use napbox_shared::mcp::{Audience, RawObject, method};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::mpsc;

const INTERVAL: Duration = Duration::from_secs(1);

/// A sink for progress messages. The default discards them.
#[derive(Clone, Default)]
pub struct Progress(Option<Arc<dyn Fn(String) + Send + Sync>>);

impl Progress {
    pub fn new(report: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(report)))
    }

    /// Runs `work`, and reports `activity` once a second until it finishes.
    pub async fn during<T>(&self, activity: impl Display, work: impl Future<Output = T>) -> T {
        let Some(report) = &self.0 else { return work.await };
        let mut work = pin!(work);
        let mut seconds = 0;
        loop {
            if let Ok(outcome) = tokio::time::timeout(INTERVAL, &mut work).await {
                return outcome;
            }
            seconds += 1;
            report(format!("{activity} ({seconds} s)"));
        }
    }
}

/// What a sandbox start is doing now. Shared by every caller that waits for that start.
#[derive(Clone, Default)]
pub struct Activity(Arc<Mutex<Option<Doing>>>);

#[derive(Clone)]
pub struct Doing {
    pub text: String,
    /// From 0 to 1, if known.
    pub share_done: Option<f64>,
}

/// One step of a start. Dropping it clears the activity.
pub struct Step<'a>(&'a Activity);

impl Activity {
    pub fn begin(&self, text: String) -> Step<'_> {
        let step = Step(self);
        step.set_text(text);
        step
    }

    /// Displays the current step, or `usual` if there is none.
    pub fn or(&self, usual: &str) -> impl Display {
        fmt::from_fn(move |formatter| formatter.write_str(self.0.lock().as_ref().map_or(usual, |doing| &doing.text)))
    }

    pub fn now(&self) -> Option<Doing> {
        self.0.lock().clone()
    }
}

impl Step<'_> {
    pub fn set_text(&self, text: String) {
        *self.0.0.lock() = Some(Doing { text, share_done: None });
    }

    pub fn set_progress(&self, text: String, share_done: f64) {
        *self.0.0.lock() = Some(Doing { text, share_done: Some(share_done) });
    }
}

impl Drop for Step<'_> {
    fn drop(&mut self) {
        self.0.0.lock().take();
    }
}

/// Runs `work`, and forwards its reports to `audience` as MCP progress notifications.
pub async fn with_progress<F: Future>(audience: Option<&dyn Audience>, work: impl FnOnce(Progress) -> F) -> F::Output {
    let (reports, reported) = audience.map(|_| mpsc::channel(1)).unzip();
    let progress = reports.map(|reports| Progress::new(move |message| drop(reports.try_send(message))));
    let mut working = pin!(work(progress.unwrap_or_default()));
    let Some((audience, mut reported)) = audience.zip(reported) else { return working.await };
    let relaying = async {
        let mut count = 0;
        while let Some(message) = reported.recv().await {
            count += 1;
            audience.notify(method::PROGRESS, RawObject::of(&json!({ "progress": count, "message": message }))).await;
        }
    };
    tokio::select! {
        biased;
        output = &mut working => output,
        () = relaying => working.await,
    }
}
