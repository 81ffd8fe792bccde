//! An in-process lock: calls and operations share a workspace, and a change (reset, destroy, import) is exclusive.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

/// How long a new operation yields to a pending change. Bounded to avoid a deadlock: its caller may hold another
/// operation that the change is waiting for.
const YIELD_TIMEOUT: Duration = Duration::from_millis(500);
/// How long calls get to finish before a change interrupts them, and again to react. A parked call never reacts.
const CALLS_GRACE: Duration = Duration::from_secs(1);
/// How long a change waits for operations, which cannot be interrupted.
const OPERATIONS_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Gate(Arc<watch::Sender<State>>);

struct State {
    operations: usize,
    /// Counts the current `round` only. Calls of earlier rounds were interrupted, and do no more work.
    calls: usize,
    round: u64,
    change: Option<Phase>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Waiting,
    Interrupting,
    Exclusive,
}

pub struct Pass {
    gate: Gate,
    /// `Some` for a call, `None` for an operation.
    round: Option<u64>,
}

pub struct Claim(Gate);

impl Default for Gate {
    fn default() -> Self {
        let state = State { operations: 0, calls: 0, round: 0, change: None };
        Self(Arc::new(watch::Sender::new(state)))
    }
}

impl Gate {
    /// Admits an operation: work that a reset, a destroy or an import waits for.
    pub async fn admit_operation(&self) -> Pass {
        timeout(YIELD_TIMEOUT, self.until(|state| state.change.is_none())).await.ok();
        self.when(|state| state.change != Some(Phase::Exclusive), |state| state.operations += 1).await;
        Pass { gate: self.clone(), round: None }
    }

    /// Admits a call: work that a reset, a destroy or an import interrupts.
    pub async fn admit_call(&self) -> Pass {
        let enter = |state: &mut State| {
            state.calls += 1;
            state.round
        };
        Pass { gate: self.clone(), round: Some(self.when(|state| state.change.is_none(), enter).await) }
    }

    /// Adds an operation without waiting, for a thread that may outlive a caller who already holds a pass.
    pub fn extend(&self) -> Pass {
        self.0.send_modify(|state| state.operations += 1);
        Pass { gate: self.clone(), round: None }
    }

    /// Takes exclusive access. `None` if the running operations do not finish in time.
    pub async fn claim(&self) -> Option<Claim> {
        self.when(|state| state.change.is_none(), |state| state.change = Some(Phase::Waiting)).await;
        let claim = Claim(self.clone());
        let calls_end = || timeout(CALLS_GRACE, self.until(|state| state.calls == 0));
        if calls_end().await.is_err() {
            self.0.send_modify(|state| state.change = Some(Phase::Interrupting));
            calls_end().await.ok();
            self.0.send_modify(|state| (state.calls, state.round) = (0, state.round + 1));
        }
        let alone = self.when(|state| state.operations == 0, |state| state.change = Some(Phase::Exclusive));
        timeout(OPERATIONS_TIMEOUT, alone).await.ok().map(|()| claim)
    }

    pub fn is_unused(&self) -> bool {
        self.0.borrow().is_unused()
    }

    pub fn claim_if_unused(&self) -> Option<Claim> {
        let is_claimed =
            self.0.send_if_modified(|state| state.is_unused() && state.change.replace(Phase::Exclusive).is_none());
        is_claimed.then(|| Claim(self.clone()))
    }

    async fn until(&self, is_ready: impl Fn(&State) -> bool) {
        self.0.subscribe().wait_for(is_ready).await.ok();
    }

    /// Waits for `is_ready`, and runs `act` atomically with that check.
    async fn when<T>(&self, is_ready: impl Fn(&State) -> bool, act: impl Fn(&mut State) -> T) -> T {
        loop {
            let mut outcome = None;
            self.0.send_if_modified(|state| {
                outcome = is_ready(state).then(|| act(state));
                outcome.is_some()
            });
            match outcome {
                Some(outcome) => return outcome,
                None => self.until(&is_ready).await,
            }
        }
    }
}

impl State {
    fn is_unused(&self) -> bool {
        self.operations == 0 && self.calls == 0 && self.change.is_none()
    }
}

impl Pass {
    /// Returns when a change wants this call to end.
    pub async fn interrupted(&self) {
        self.gate.until(|state| state.change == Some(Phase::Interrupting) || self.round != Some(state.round)).await;
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.gate.0.send_modify(|state| match self.round {
            None => state.operations -= 1,
            Some(round) if round == state.round => state.calls -= 1,
            Some(_) => {}
        });
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.0.send_modify(|state| state.change = None);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_change_interrupts_a_call_after_its_grace_and_does_not_wait_for_a_parked_one() {
        let gate = Gate::default();
        let parked = gate.admit_call().await;
        let began = Instant::now();
        let interruption = async {
            parked.interrupted().await;
            began.elapsed()
        };
        let (claim, interrupted_after) = tokio::join!(gate.claim(), interruption);
        assert_eq!((interrupted_after, began.elapsed()), (CALLS_GRACE, 2 * CALLS_GRACE));
        drop((claim.unwrap(), parked));
        assert!(gate.is_unused());
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_gives_up_on_a_long_operation_and_lets_others_in_again() {
        let gate = Gate::default();
        let _upload = gate.admit_operation().await;
        assert!(gate.claim_if_unused().is_none());
        let began = Instant::now();
        assert!(gate.claim().await.is_none());
        gate.admit_call().await;
        assert_eq!(began.elapsed(), OPERATIONS_TIMEOUT);
    }

    #[tokio::test(start_paused = true)]
    async fn an_operation_within_another_gets_past_a_waiting_change() {
        let gate = Gate::default();
        let outer = gate.admit_operation().await;
        let nested = async {
            sleep(CALLS_GRACE).await;
            drop((gate.admit_operation().await, outer));
        };
        let began = Instant::now();
        assert!(tokio::join!(gate.claim(), nested).0.is_some());
        assert_eq!(began.elapsed(), CALLS_GRACE + YIELD_TIMEOUT);
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_enters_during_a_change() {
        let gate = Gate::default();
        let claim = gate.claim().await;
        let hour = Duration::from_secs(3600);
        assert!(timeout(hour, gate.admit_call()).await.is_err());
        assert!(timeout(hour, gate.admit_operation()).await.is_err());
        drop(claim);
        assert!(timeout(hour, gate.admit_call()).await.is_ok());
    }
}
