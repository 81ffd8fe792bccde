//! Tells whoever is waiting for a slow operation that it is still going.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(1);

/// Where progress goes. The default goes nowhere.
#[derive(Clone, Default)]
pub struct Progress(Option<Arc<dyn Fn(String) + Send + Sync>>);

impl Progress {
    pub fn new(report: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(report)))
    }

    /// Runs `work`, and reports `activity` each second that it takes.
    pub async fn during<T>(&self, activity: &str, work: impl Future<Output = T>) -> T {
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
