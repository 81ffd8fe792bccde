//! Makes the sandbox ready for an operation.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use tokio::task::spawn_blocking;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Workspace;
use super::events::EventKind;
use super::launch::Occupant;
use super::locks::{self, Lock, Mode};
use super::operation::Purpose;
use crate::progress::Progress;
use crate::sandbox::{Awake, CLOSED_MEANWHILE, Start, hook};
use crate::{ErrorKind, Provisioner};

impl Workspace {
    /// Wakes the sandbox if it sleeps, and delivers what an operation needs.
    ///
    /// `mentions` are the operation's command, paths, folder and arguments, in which skills may be named.
    pub(crate) async fn wake_for(&self, reason: &str, mentions: &[&str], progress: &Progress) -> Result<Arc<Awake>> {
        let awake = self.wake_and_deliver(reason, mentions, progress).await?;
        if !self.0.noted_agent_code.load(Ordering::Relaxed) {
            self.blocking(|workspace| workspace.provisioner().store().note_agent_code(workspace.id())).await?;
            self.0.noted_agent_code.store(true, Ordering::Relaxed);
        }
        self.offer_tools_to_scripts(&awake).await?;
        Ok(awake)
    }

    /// As [`wake_for`](Self::wake_for), for starting a configured server, which runs nothing of an agent's choosing.
    pub(crate) async fn wake_to_discover(&self, reason: &str, mentions: &[&str]) -> Result<Arc<Awake>> {
        // A start goes on after the request that asked for it has been answered.
        self.interruptible(Purpose::Work, self.wake_and_deliver(reason, mentions, &Progress::default())).await?
    }

    pub(super) async fn wake_and_deliver(
        &self,
        reason: &str,
        mentions: &[&str],
        progress: &Progress,
    ) -> Result<Arc<Awake>> {
        let activity = self.cause_of_slow_wake().unwrap_or("Starting the sandbox");
        let awake = progress.during(self.0.activity.or(activity), self.wake(reason)).await?;
        progress.during("Delivering skills", self.deliver_skills(mentions)).await?;
        Ok(awake)
    }

    pub(super) async fn wake(&self, reason: &str) -> Result<Arc<Awake>> {
        self.keep_hidden().await;
        let waking = self.0.sandbox.wake(reason, || self.start(reason));
        Ok(waking.await.map_err(|error| ErrorKind::Unavailable.error(error))?)
    }

    /// What a wake would have to wait for now, beyond the start itself.
    pub(crate) fn cause_of_slow_wake(&self) -> Option<&'static str> {
        if self.0.sandbox.awake().is_some() {
            None
        } else if self.provisioner().pool().free_places() == 0 {
            Some("Waiting for a free sandbox")
        } else if self.is_setup_due().unwrap_or(false) {
            Some("Setting up the sandbox")
        } else {
            self.placement().is_ok_and(|placement| placement.backend.runs_an_image()).then_some("Starting the sandbox")
        }
    }

    /// Starts the sandbox in the background. A failure is logged, and the next operation tries afresh.
    pub(crate) fn prewarm(&self) {
        self.0.sandbox.wake_in_background("prewarm", || self.start("prewarm"));
    }

    /// The steps of one start. This runs under the sandbox's lock.
    fn start(&self, reason: &str) -> Result<Start> {
        let place = self.provisioner().ask_for_place().context("cannot start the sandbox")?;
        let (workspace, reason) = (self.clone(), reason.to_owned());
        Ok(Start::after(self.provisioner().config().sandbox.timeout, move |stop| async move {
            workspace.provisioner().keep_while_running(&workspace);
            let waking = workspace.begin_event(EventKind::Wake, &reason);
            let place = stop.run_until_cancelled(place).await.context(CLOSED_MEANWHILE)??;
            let attempt = Attempt::begin(workspace.provisioner(), &reason, &stop);
            let lock = workspace.lock_once_set_up(&stop).await?;
            // Another process may have reset or destroyed the workspace while it slept here.
            workspace.0.noted_agent_code.store(false, Ordering::Relaxed);
            let recheck = workspace.clone();
            spawn_blocking(move || recheck.0.skills_due.lock().compare_again()).await?;
            Ok(async move {
                let mut launch = workspace.launch(workspace.spec(), Occupant::Agent).await?;
                let (setting_up, ready) = (workspace.clone(), attempt.clone());
                launch.on_ready.push(hook(|awake| async move { setting_up.set_up_in(&awake).await }));
                launch.on_ready.push(hook(|awake| async move {
                    let (sandbox_id, ms) = (awake.sandbox_id(), ready.succeed());
                    waking.finish(true);
                    workspace.restart_idle_clock();
                    tracing::info!(workspace = %workspace.id(), sandbox_id, reason, ms, "awake");
                    Ok(())
                }));
                launch.held.push(Box::new((lock, attempt, place)));
                Ok(launch)
            })
        }))
    }

    /// Takes the lock that says that the workspace is awake, once no erasure is under way.
    pub(super) async fn lock_awake(&self) -> Result<Lock> {
        loop {
            let lock = Lock::take(&self.folders().root, locks::AWAKE, Mode::Shared).await?;
            if self.unfinished_erasure()?.is_none() {
                return Ok(lock);
            }
            drop(lock);
            self.finish_erasure().await?;
        }
    }
}

/// Counts one start, and counts it as failed if it is dropped neither ready nor called off.
struct Attempt {
    provisioner: Provisioner,
    began: Instant,
    stop: CancellationToken,
    is_ready: AtomicBool,
}

impl Attempt {
    fn begin(provisioner: &Provisioner, reason: &str, stop: &CancellationToken) -> Arc<Self> {
        provisioner.counters().count_wake(reason);
        let (provisioner, stop) = (provisioner.clone(), stop.clone());
        Arc::new(Self { provisioner, began: Instant::now(), stop, is_ready: AtomicBool::new(false) })
    }

    /// Gives the milliseconds that it took.
    fn succeed(&self) -> u64 {
        let took = self.began.elapsed();
        self.is_ready.store(true, Ordering::Relaxed);
        self.provisioner.counters().count_ready(took);
        took.as_millis() as u64
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if !*self.is_ready.get_mut() && !self.stop.is_cancelled() {
            self.provisioner.counters().count_failure();
        }
    }
}
