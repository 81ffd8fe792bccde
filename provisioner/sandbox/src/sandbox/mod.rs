//! A sandbox's lifecycle: asleep, waking, awake, asleep.
//!
//! [`Sandbox`] owns the one [`Phase`]. Each start runs in a task of its own (see [`task`]), which callers only
//! watch, so none of them can abort it for the others.

mod awake;
mod lease;
mod openings;
mod refusals;
mod task;
#[cfg(test)]
mod tests;
mod trees;
mod write_ban;

use std::sync::Arc;

use anyhow::{Result, anyhow};
use parking_lot::{Mutex, MutexGuard};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use awake::Awake;
pub use openings::{Callbacks, Connections};
pub use refusals::{IsApproved, Refusals};
pub use task::{CLOSED_MEANWHILE, Hook, Launch, Mishap, Start, hook};
pub use trees::Fetched;

/// Log targets for errors that callers get too, so that a command which prints those can leave them out.
pub const LOG_OF_FAILED_STARTS: &str = "napbox::failed_start";
pub const LOG_OF_LOSSES: &str = "napbox::loss";

/// Whether a workspace has a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum WorkspaceState {
    /// It has none.
    Asleep,
    /// Its sandbox is waiting for a slot, being set up or starting.
    Waking,
    /// Its sandbox is ready.
    Awake,
}

/// Dropping it stops the sandbox in the background.
#[derive(Default)]
pub struct Sandbox(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    phase: Phase,
    wakes: u64,
    last_wake_reason: Option<String>,
    /// What the model has not been told.
    unreported_loss: Option<Loss>,
    /// Whether the sandbox that is stopping was lost. A result may take `unreported_loss` before its task looks.
    is_lost: bool,
}

/// Why a sandbox's processes are gone.
pub enum Loss {
    /// It ended unexpectedly. The backend's reason follows once its processes are gone.
    Died(Option<String>),
    Slept,
    /// They ended with an earlier napbox.
    Restarted,
    /// It has woken without its files. With the reason why the last one died, if that has not been told.
    Files(Option<String>),
}

#[derive(Default)]
enum Phase {
    #[default]
    Asleep,
    Waking(Task),
    Awake(Task, Arc<Awake>),
    /// Its processes are ending. The next start waits for them.
    Stopping(Task),
}

/// The result of a start. The error is text because every waiter gets a copy.
type Outcome = Result<Arc<Awake>, String>;

/// A handle on the task that runs one sandbox from its start to its end.
#[derive(Clone)]
struct Task {
    stop: CancellationToken,
    /// Closes when the task is done.
    outcome: watch::Receiver<Option<Outcome>>,
}

/// A sandbox as `workspace_status` shows it.
pub struct Snapshot {
    pub state: WorkspaceState,
    pub sandbox_id: Option<String>,
    pub wakes: u64,
    pub last_wake_reason: Option<String>,
}

impl Sandbox {
    /// Wakes the sandbox if needed. `start` is called only if this call is the one that starts it.
    pub async fn wake(&self, reason: &str, start: impl Fn() -> Result<Start>) -> Result<Arc<Awake>> {
        loop {
            let (task, is_stopping) = {
                let state = self.begin(reason, &start)?;
                match &state.phase {
                    Phase::Awake(_, awake) => return Ok(awake.clone()),
                    Phase::Waking(task) => (task.clone(), false),
                    Phase::Stopping(task) => (task.clone(), true),
                    Phase::Asleep => continue,
                }
            };
            if !is_stopping {
                return task.started().await;
            }
            task.ended().await;
        }
    }

    /// Begins a wake if the sandbox sleeps, and does not wait for it.
    pub fn wake_in_background(&self, reason: &str, start: impl Fn() -> Result<Start>) {
        if let Err(error) = self.begin(reason, &start) {
            tracing::warn!("{error:#}");
        }
    }

    /// The running sandbox, if there is one. This never wakes it.
    pub fn awake(&self) -> Option<Arc<Awake>> {
        match &self.state().phase {
            Phase::Awake(_, awake) => Some(awake.clone()),
            _ => None,
        }
    }

    /// Whether it has no processes, not even ones that are ending.
    pub fn is_asleep(&self) -> bool {
        matches!(self.state().phase, Phase::Asleep)
    }

    /// Whether it is awake or waking.
    pub fn is_running(&self) -> bool {
        matches!(self.state().phase, Phase::Waking(_) | Phase::Awake(..))
    }

    /// Stops the sandbox, or its start, at once. The future is ready when its processes are gone.
    pub fn sleep(&self, is_a_loss: bool) -> impl Future<Output = ()> + use<> {
        let mut state = self.state();
        if is_a_loss && matches!(state.phase, Phase::Awake(..)) {
            state.unreported_loss.get_or_insert(Loss::Slept);
        }
        let task = state.stop();
        async {
            if let Some(task) = task {
                task.ended().await;
            }
        }
    }

    /// Why a sandbox's processes ended since this was last called, if they did.
    pub fn take_loss(&self) -> Option<Loss> {
        self.state().unreported_loss.take()
    }

    pub fn has_untold_loss(&self) -> bool {
        self.state().unreported_loss.is_some()
    }

    /// For that of a sandbox which another process had.
    pub fn note_earlier_loss(&self, loss: Loss) {
        self.state().unreported_loss.get_or_insert(loss);
    }

    /// Makes the next result report that the files are gone too.
    pub fn note_lost_files(&self) {
        let mut state = self.state();
        let cause = match state.unreported_loss.take() {
            Some(Loss::Died(cause) | Loss::Files(cause)) => cause,
            Some(Loss::Slept | Loss::Restarted) | None => None,
        };
        state.unreported_loss = Some(Loss::Files(cause));
    }

    /// Returns once a stop that is under way has ended.
    pub async fn finish_stopping(&self) {
        let stopping = match &self.state().phase {
            Phase::Stopping(task) => task.clone(),
            _ => return,
        };
        stopping.ended().await;
    }

    /// Makes a sleeping sandbox like one that never woke.
    pub fn forget_history(&self) {
        let mut state = self.state();
        if matches!(state.phase, Phase::Asleep) {
            *state = State::default();
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let state = self.state();
        let (name, sandbox_id) = match &state.phase {
            Phase::Asleep | Phase::Stopping(_) => (WorkspaceState::Asleep, None),
            Phase::Waking(_) => (WorkspaceState::Waking, None),
            Phase::Awake(_, awake) => (WorkspaceState::Awake, Some(awake.sandbox_id().to_owned())),
        };
        let last_wake_reason = state.last_wake_reason.clone();
        Snapshot { state: name, sandbox_id, wakes: state.wakes, last_wake_reason }
    }

    fn begin(&self, reason: &str, start: &impl Fn() -> Result<Start>) -> Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        if matches!(state.phase, Phase::Asleep) {
            state.phase = Phase::Waking(task::spawn(self.0.clone(), start()?));
            state.wakes += 1;
            state.last_wake_reason = Some(reason.to_owned());
        }
        Ok(state)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.lock();
        // A caller may see the link close before the sandbox's task does.
        state.detect_loss();
        state
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.state().stop();
    }
}

impl State {
    fn detect_loss(&mut self) {
        if matches!(&self.phase, Phase::Awake(_, awake) if awake.is_gone()) {
            self.unreported_loss = Some(Loss::Died(None));
            self.is_lost = true;
            self.stop();
        }
    }

    fn stop(&mut self) -> Option<Task> {
        let task = match &self.phase {
            Phase::Asleep => return None,
            Phase::Waking(task) | Phase::Awake(task, _) | Phase::Stopping(task) => task.clone(),
        };
        task.stop.cancel();
        self.phase = Phase::Stopping(task.clone());
        Some(task)
    }
}

impl Task {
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
