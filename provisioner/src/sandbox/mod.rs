//! A sandbox's life: asleep, waking, awake, asleep.
//!
//! [`Sandbox`] owns the one [`Phase`]. Each start runs in a task of its own (see [`life`]), which callers only
//! watch, so none of them can abort it for the others.

mod awake;
mod life;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use awake::Awake;
pub use life::Launch;

/// Dropping it stops the sandbox in the background.
#[derive(Default)]
pub struct Sandbox(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    phase: Phase,
    wakes: u64,
    last_wake_reason: Option<String>,
    /// A sandbox ended unasked, and the model has not been told.
    has_unreported_loss: bool,
}

#[derive(Default)]
enum Phase {
    #[default]
    Asleep,
    Waking(Life),
    Awake(Life, Arc<Awake>),
    /// Its processes are ending. The next start waits, so that it never meets them.
    Stopping(Life),
}

/// How a start went. The error is text because all who waited get it.
type Outcome = Result<Arc<Awake>, String>;

/// A hold on the task that runs one sandbox from its start to its end.
#[derive(Clone)]
struct Life {
    stop: CancellationToken,
    /// Closes when the task is done.
    outcome: watch::Receiver<Option<Outcome>>,
}

/// A sandbox as `workspace_status` shows it.
pub struct Snapshot {
    pub state: &'static str,
    pub sandbox_id: Option<String>,
    pub wakes: u64,
    pub last_wake_reason: Option<String>,
}

/// Makes the sandbox, when the lifecycle finds that one is needed.
pub type Launching = BoxFuture<'static, Result<Launch>>;

impl Sandbox {
    /// The only way up. `launch` is called only if this call is the one that starts the sandbox.
    pub async fn wake(&self, reason: &str, timeout: Duration, launch: impl Fn() -> Launching) -> Result<Arc<Awake>> {
        loop {
            let (life, is_stopping) = {
                let state = self.begin(reason, timeout, &launch);
                match &state.phase {
                    Phase::Awake(_, awake) => return Ok(awake.clone()),
                    Phase::Waking(life) => (life.clone(), false),
                    Phase::Stopping(life) => (life.clone(), true),
                    Phase::Asleep => continue,
                }
            };
            if !is_stopping {
                return life.started().await;
            }
            life.ended().await;
        }
    }

    /// Begins a wake if the sandbox sleeps, and does not wait for it.
    pub fn wake_in_background(&self, reason: &str, timeout: Duration, launch: impl Fn() -> Launching) {
        drop(self.begin(reason, timeout, &launch));
    }

    /// The running sandbox, if there is one. This never wakes it.
    pub fn awake(&self) -> Option<Arc<Awake>> {
        match &self.state().phase {
            Phase::Awake(_, awake) => Some(awake.clone()),
            _ => None,
        }
    }

    /// Stops the sandbox, or its start, and returns when its processes are gone.
    pub async fn sleep(&self) {
        let life = self.state().stop();
        if let Some(life) = life {
            life.ended().await;
        }
    }

    /// Whether a sandbox ended unasked since this was last called.
    pub fn take_loss(&self) -> bool {
        std::mem::take(&mut self.state().has_unreported_loss)
    }

    pub fn snapshot(&self) -> Snapshot {
        let state = self.state();
        let (name, sandbox_id) = match &state.phase {
            Phase::Asleep | Phase::Stopping(_) => ("asleep", None),
            Phase::Waking(_) => ("waking", None),
            Phase::Awake(_, awake) => ("awake", Some(awake.sandbox_id().to_owned())),
        };
        let last_wake_reason = state.last_wake_reason.clone();
        Snapshot { state: name, sandbox_id, wakes: state.wakes, last_wake_reason }
    }

    fn begin(&self, reason: &str, timeout: Duration, launch: &impl Fn() -> Launching) -> MutexGuard<'_, State> {
        let mut state = self.state();
        if matches!(state.phase, Phase::Asleep) {
            state.wakes += 1;
            state.last_wake_reason = Some(reason.to_owned());
            state.phase = Phase::Waking(life::spawn(self.0.clone(), launch(), timeout));
        }
        state
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.lock();
        // A caller may see the link close before the sandbox's task does.
        state.notice_loss();
        state
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.state().stop();
    }
}

impl State {
    fn notice_loss(&mut self) {
        if matches!(&self.phase, Phase::Awake(_, awake) if awake.is_gone()) {
            self.has_unreported_loss = true;
            self.stop();
        }
    }

    fn stop(&mut self) -> Option<Life> {
        let life = match &self.phase {
            Phase::Asleep => return None,
            Phase::Waking(life) | Phase::Awake(life, _) | Phase::Stopping(life) => life.clone(),
        };
        life.stop.cancel();
        self.phase = Phase::Stopping(life.clone());
        Some(life)
    }
}

impl Life {
    async fn started(mut self) -> Result<Arc<Awake>> {
        match self.outcome.wait_for(Option::is_some).await.as_deref() {
            Ok(Some(outcome)) => outcome.clone().map_err(|failure| anyhow!(failure)),
            _ => Err(anyhow!("the sandbox's start was cut short; call again")),
        }
    }

    async fn ended(mut self) {
        while self.outcome.changed().await.is_ok() {}
    }
}
