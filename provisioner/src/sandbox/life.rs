//! The task that runs one sandbox: it starts it, watches it and sees it gone.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use futures::future::BoxFuture;
use napbox_shared::link::{self, ByteStream, End, Link, LinkError};
use napbox_shared::protocol::{Ready, Reply, Settings};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Awake, Launching, Life, Outcome, Phase, State};
use crate::backend::{Instance, Started};

/// A sandbox that a backend has started, with its owner's part in its life.
pub struct Launch {
    pub started: Started,
    /// Run once the gateway has answered, and before any operation.
    pub on_ready: BoxFuture<'static, Result<()>>,
    /// Dropped when the sandbox's processes are gone.
    pub held: Box<dyn Send>,
}

/// What must be ended, however far the start got.
struct Running {
    instance: Box<dyn Instance>,
    _held: Box<dyn Send>,
}

enum StartFailure {
    /// The gateway ended without a word, so only the backend can say why.
    Silent,
    Other(Error),
}

/// Returns the sandbox to `Asleep` however its task ends, and only then tells those who wait.
struct Ending {
    state: Arc<Mutex<State>>,
    outcome: watch::Sender<Option<Outcome>>,
    failure: Option<String>,
}

impl Drop for Ending {
    fn drop(&mut self) {
        self.state.lock().phase = Phase::Asleep;
        if let Some(failure) = self.failure.take() {
            self.outcome.send_replace(Some(Err(failure)));
        }
    }
}

pub(super) fn spawn(state: Arc<Mutex<State>>, launching: Launching, timeout: Duration) -> Life {
    let (outcome, watching) = watch::channel(None);
    let life = Life { stop: CancellationToken::new(), outcome: watching };
    let stop = life.stop.clone();
    tokio::spawn(async move {
        run(Ending { state, outcome, failure: None }, launching, timeout, stop).await;
    });
    life
}

async fn run(mut ending: Ending, launching: Launching, timeout: Duration, stop: CancellationToken) {
    let mut running = None;
    let starting = tokio::time::timeout(timeout, start(launching, &mut running));
    let started = match stop.run_until_cancelled(starting).await {
        Some(Ok(started)) => started,
        Some(Err(_)) => Err(StartFailure::Other(anyhow!(
            "it was not ready within {}; run `napbox doctor`, or raise `timeout` under [sandbox]",
            humantime::format_duration(timeout)
        ))),
        None => Err(StartFailure::Other(anyhow!("the workspace was closed meanwhile"))),
    };
    if let (Ok(awake), Some(running)) = (&started, &mut running) {
        serve(&ending, awake, running.instance.as_mut(), &stop).await;
    }
    let last_words = match running {
        Some(running) => end(running, timeout).await,
        None => String::new(),
    };
    let cause = match started {
        Ok(_) if ending.state.lock().has_unreported_loss => {
            return tracing::warn!("the sandbox was lost: {last_words}");
        }
        Ok(_) => return,
        Err(StartFailure::Silent) => last_words,
        Err(StartFailure::Other(error)) => format!("{error:#}"),
    };
    let failure = format!("cannot start the sandbox: {cause}");
    tracing::warn!("{failure}");
    ending.failure = Some(failure);
}

async fn start(launching: Launching, running: &mut Option<Running>) -> Result<Arc<Awake>, StartFailure> {
    let Launch { started, on_ready, held } = launching.await.map_err(StartFailure::Other)?;
    let Started { sandbox_id, mut stream, settings, instance, .. } = started;
    let running = running.insert(Running { instance, _held: held });
    tokio::select! {
        biased;
        greeted = greet(&mut stream, &settings) => greeted?,
        () = running.instance.ended() => return Err(StartFailure::Silent),
    }
    on_ready.await.map_err(StartFailure::Other)?;
    Ok(Arc::new(Awake::new(sandbox_id, Link::start(stream, End::Host))))
}

async fn greet(stream: &mut impl ByteStream, settings: &Settings) -> Result<(), StartFailure> {
    let exchange = async {
        link::send_hello(stream, settings).await?;
        link::receive_hello::<Reply<Ready>>(stream).await
    };
    match exchange.await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(refusal)) => Err(StartFailure::Other(refusal.into())),
        Err(LinkError::Closed) => Err(StartFailure::Silent),
        Err(error) => Err(StartFailure::Other(error.into())),
    }
}

/// Hands the sandbox to callers, and returns when it is to stop or is lost.
async fn serve(ending: &Ending, awake: &Arc<Awake>, instance: &mut dyn Instance, stop: &CancellationToken) {
    {
        let mut state = ending.state.lock();
        if let Phase::Waking(life) = &state.phase {
            state.phase = Phase::Awake(life.clone(), awake.clone());
        }
    }
    ending.outcome.send_replace(Some(Ok(awake.clone())));
    tokio::select! {
        () = stop.cancelled() => {}
        () = awake.link.closed() => {}
        () = instance.ended() => {}
    }
    awake.link.close();
    ending.state.lock().notice_loss();
}

async fn end(running: Running, timeout: Duration) -> String {
    tokio::time::timeout(timeout, running.instance.stop()).await.unwrap_or_else(|_| {
        let timeout = humantime::format_duration(timeout);
        tracing::warn!("the sandbox's processes had not ended after {timeout}");
        "its gateway did not answer; run `napbox doctor`".into()
    })
}
