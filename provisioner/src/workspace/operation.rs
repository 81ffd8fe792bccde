//! The guards that every use of a workspace holds.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::Workspace;
use super::gate::{Claim, Pass};
use super::locks::{self, Lock, Mode};
use crate::blocking::blocking;
use crate::provisioner::SHUT_DOWN;
use crate::store::{LastUse, recording_lag};
use crate::{Error, ErrorKind};

/// How long to wait for another process to release the lock.
pub(super) const AWAKE_TIMEOUT: Duration = Duration::from_millis(500);
/// How long to wait for another process's change.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(60);

/// How long a call waits for its use to be recorded. Another process may hold the database for much longer.
const RECORDING_TIMEOUT: Duration = Duration::from_millis(20);

tokio::task_local! {
    static MUST_NOT_WAKE: ();
}

/// Whether this task is within [`Workspace::without_waking`].
pub(super) fn must_not_wake() -> bool {
    MUST_NOT_WAKE.try_with(|()| ()).is_ok()
}

/// A use of a workspace. While one is held the workspace neither falls asleep nor is reset, destroyed or replaced.
pub(crate) struct Operation {
    workspace: Workspace,
    pass: Pass,
    purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Work,
    /// Programs poll the status, which must not keep a sandbox awake.
    Status,
}

/// A workspace that is asleep in every process, and that nothing else in this one uses.
pub(crate) struct Exclusive {
    _lock: Lock,
    _claim: Claim,
}

impl Workspace {
    /// Begins a use that a change waits for. It may be taken during another use, but not under an [`Exclusive`].
    pub(crate) async fn operation(&self) -> Result<Operation, Error> {
        self.begin(self.0.gate.admit_operation().await, Purpose::Work).await
    }

    /// Runs `work` for somebody who only watches: it neither wakes the sandbox, keeps it awake nor counts as a use.
    pub(crate) async fn without_waking<T>(&self, work: impl Future<Output = T>) -> T {
        MUST_NOT_WAKE.scope((), work).await
    }

    /// Runs `work`, which may take any time, as a use that a change interrupts. The caller holds no [`Operation`].
    pub(crate) async fn interruptible<T>(&self, purpose: Purpose, work: impl Future<Output = T>) -> Result<T, Error> {
        let operation = self.begin(self.0.gate.admit_call().await, purpose).await?;
        tokio::select! {
            biased;
            () = operation.pass.interrupted() => Err(ErrorKind::Conflict.error(format!(
                "The call was interrupted so that the workspace `{}` could be reset, destroyed or replaced. Its \
                 outcome is unknown: it may have done all, part or none of its work, and it was not repeated.",
                self.id()
            ))),
            outcome = work => Ok(outcome),
        }
    }

    /// Runs `work` on a thread that may block. A change waits for it, even if the caller has left.
    pub(super) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (workspace, pass) = (self.clone(), self.0.gate.extend());
        blocking(move || {
            let _pass = pass;
            work(&workspace)
        })
        .await
    }

    /// Interrupts the calls in flight, waits for other operations and puts the workspace to sleep, in order to `verb`
    /// it. The caller must hold no [`Operation`].
    pub(crate) async fn exclusive(&self, verb: &str) -> Result<Exclusive, Error> {
        let exclusive = self.take_alone(verb).await?;
        Ok(self.finish_erasure_under(exclusive).await?)
    }

    /// As [`exclusive`](Self::exclusive), but an erasure that a crash cut short is left as it is.
    pub(super) async fn take_alone(&self, verb: &str) -> Result<Exclusive, Error> {
        let (id, root) = (self.id(), self.folders().root);
        // What is going to be refused must not first end this process's work.
        let began = Instant::now();
        while !locks::awake_elsewhere(&root).is_empty() {
            if began.elapsed() > AWAKE_TIMEOUT {
                return Err(self.refusal_while_awake(verb));
            }
            sleep(AWAKE_TIMEOUT / 5).await;
        }
        let conflict = |cause| {
            ErrorKind::Conflict.error(format!("cannot {verb} the workspace `{id}` while {cause}; try again after that"))
        };
        let claim = self.0.gate.claim().await.ok_or_else(|| conflict("a transfer to or from it is under way"))?;
        self.stop_processes(verb).await;
        let began = Instant::now();
        loop {
            if let Some(lock) = Lock::try_take(&root, locks::AWAKE, Mode::Alone)? {
                return Ok(Exclusive { _lock: lock, _claim: claim });
            }
            if began.elapsed() > AWAKE_TIMEOUT && locks::is_awake(&root) {
                return Err(self.refusal_while_awake(verb));
            }
            if began.elapsed() > CHANGE_TIMEOUT {
                return Err(conflict("another napbox process is changing it"));
            }
            sleep(locks::RETRY).await;
        }
    }

    /// The workspace alone, if that disturbs nobody.
    pub(super) fn take_if_unused(&self) -> Result<Option<Exclusive>> {
        let Some(claim) = self.0.gate.claim_if_unused().filter(|_| !self.has_processes()) else { return Ok(None) };
        let lock = Lock::try_take(&self.folders().root, locks::AWAKE, Mode::Alone)?;
        Ok(lock.map(|lock| Exclusive { _lock: lock, _claim: claim }))
    }

    pub(super) fn refusal_while_awake(&self, verb: &str) -> Error {
        let processes: Vec<_> = locks::awake_elsewhere(&self.folders().root).iter().map(u32::to_string).collect();
        let named = if processes.is_empty() { String::new() } else { format!(" (pid {})", processes.join(", ")) };
        ErrorKind::Conflict.error(format!(
            "cannot {verb} the workspace `{}`: another napbox process{named} has it awake; close it there, or wait \
             until it falls asleep",
            self.id()
        ))
    }

    async fn begin(&self, pass: Pass, purpose: Purpose) -> Result<Operation, Error> {
        if self.provisioner().pool().is_closed() {
            return Err(ErrorKind::Unavailable.error(SHUT_DOWN));
        }
        if must_not_wake() {
            return Ok(Operation { workspace: self.clone(), pass, purpose: Purpose::Status });
        }
        let mut last_use = self.provisioner().store().last_use(self.id());
        match last_use {
            Ok(Some(_)) => {}
            Ok(None) if self.provisioner().records_every_use() => self.blocking(Self::refuse_one_too_many).await?,
            Ok(None) => {}
            Err(_) => self.provisioner().store().check_present()?,
        }
        let operation = Operation { workspace: self.clone(), pass, purpose };
        if matches!(last_use, Ok(Some(LastUse { is_being_erased: true, .. }))) {
            self.finish_erasure().await?;
            last_use = self.provisioner().store().last_use(self.id());
        }
        // What needs the database will say so itself, and the rest works without it.
        if let Err(error) = self.note_use_after(last_use).await {
            tracing::warn!("cannot record the use of `{}`: {error:#}", self.id());
        }
        Ok(operation)
    }

    /// A server's clients can name any number of workspaces. A command or a stdio conversation has one.
    fn refuse_one_too_many(&self) -> Result<()> {
        let (store, most) = (self.provisioner().store(), self.provisioner().config().pool.max_workspaces);
        if !store.take_room_for_workspace(most).unwrap_or(true) {
            return Err(ErrorKind::TooLarge
                .error(format!(
                    "cannot make the workspace `{}`: there are {most} already; destroy or prune some, or raise \
                 `max_workspaces` under [pool]",
                    self.id()
                ))
                .into());
        }
        Ok(())
    }

    /// A workspace was in use for as long as it was awake.
    pub(super) async fn note_sleep(&self) {
        let workspace = self.clone();
        if let Err(error) = blocking(move || workspace.provisioner().store().record_sleep(workspace.id())).await {
            tracing::warn!("cannot record the use of `{}`: {error:#}", self.id());
        }
    }

    /// Makes the record, or brings it up to date if it lags.
    async fn note_use_after(&self, last_use: Result<Option<LastUse>>) -> Result<()> {
        let provisioner = self.provisioner();
        let record = |workspace: &Self| workspace.provisioner().store().record_use(workspace.id());
        let Some(last) = last_use? else {
            let is_due = provisioner.records_every_use() || self.folders().root.exists();
            return if is_due { self.blocking(record).await } else { Ok(()) };
        };
        let longest_lag = recording_lag(provisioner.config().workspace.delete_after);
        let is_current = last.had_same_retention && last.time.elapsed().is_ok_and(|lag| lag < longest_lag);
        if is_current || last.is_being_erased || self.0.is_recording_use.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        let recording = self.blocking(move |workspace| {
            let recorded = record(workspace);
            workspace.0.is_recording_use.store(false, Ordering::Relaxed);
            recorded
        });
        tokio::time::timeout(RECORDING_TIMEOUT, recording).await.unwrap_or(Ok(()))
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        if self.purpose == Purpose::Work {
            self.workspace.restart_idle_clock();
        }
        if self.workspace.is_worth_keeping() {
            self.workspace.provisioner().keep_while_running(&self.workspace);
        }
    }
}
