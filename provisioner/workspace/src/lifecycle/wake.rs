//! Makes the sandbox ready for an operation.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, ensure};
use napbox_base::locks::{self, Lock, Mode};
use napbox_base::{ErrorKind, Progress};
use napbox_cluster::AwakeMark;
use napbox_sandbox::backend::Spec;
use napbox_sandbox::{Awake, CLOSED_MEANWHILE, Hook, Mishap, Start, hook};
use napbox_shared::task::{self, spawn_blocking};
use parking_lot::Mutex;

use super::launch::Occupant;
use super::{Lifecycle, Purpose};
use crate::mirror::Direction;
use crate::pool::SHUT_DOWN;
use crate::{EventGuard, EventKind, WakePolicy};

/// What a sandbox is started for.
#[derive(Clone, Copy, PartialEq)]
enum Work {
    Agents,
    Other,
}

impl Lifecycle {
    /// Wakes the sandbox if it sleeps, and delivers what an operation needs.
    ///
    /// `mentions` are the operation's command, paths, folder and arguments, in which skills may be named.
    pub(crate) async fn wake_for(
        self: &Arc<Self>,
        reason: &str,
        mentions: &[&str],
        progress: &Progress,
    ) -> Result<Arc<Awake>> {
        let awake = self.wake_and_deliver_for(Work::Agents, reason, mentions, progress).await?;
        if !self.noted_agent_code.load(Ordering::Relaxed) {
            self.note_agent_code().await?;
        }
        if let Some(watch) = self.watch() {
            watch.before_call(&awake).await;
        }
        Ok(awake)
    }

    /// Like [`wake_for`](Self::wake_for), but for starting a configured server, which does not count as agent code.
    pub(crate) async fn wake_to_discover(self: &Arc<Self>, reason: &str, mentions: &[&str]) -> Result<Arc<Awake>> {
        // A server's start can outlive the request that triggered it, so it needs its own guard.
        self.interruptible(Purpose::Work, self.wake_and_deliver(reason, mentions, &Progress::default())).await?
    }

    /// Like [`wake_to_discover`](Self::wake_to_discover), for a server among an app's `additions`.
    pub(crate) async fn wake_for_additions(
        self: &Arc<Self>,
        reason: &str,
        mentions: &[&str],
        additions: String,
    ) -> Result<Arc<Awake>> {
        let waking = async {
            let awake = self.wake_and_deliver(reason, mentions, &Progress::default()).await?;
            self.site.store().note_touch_by(additions).await?;
            self.site.store().note_added_code().await.map(|()| awake)
        };
        self.interruptible(Purpose::Work, waking).await?
    }

    pub(crate) async fn wake_and_deliver(
        self: &Arc<Self>,
        reason: &str,
        mentions: &[&str],
        progress: &Progress,
    ) -> Result<Arc<Awake>> {
        self.wake_and_deliver_for(Work::Other, reason, mentions, progress).await
    }

    async fn wake_and_deliver_for(
        self: &Arc<Self>,
        work: Work,
        reason: &str,
        mentions: &[&str],
        progress: &Progress,
    ) -> Result<Arc<Awake>> {
        let activity = self.cause_of_slow_wake().await.unwrap_or("Starting the sandbox");
        let awake = progress.during(self.site.activity.or(activity), self.wake_as(work, reason)).await?;
        progress.during("Delivering skills", self.deliveries.deliver(mentions)).await?;
        Ok(awake)
    }

    pub(crate) async fn wake(self: &Arc<Self>, reason: &str) -> Result<Arc<Awake>> {
        self.wake_as(Work::Other, reason).await
    }

    async fn wake_as(self: &Arc<Self>, work: Work, reason: &str) -> Result<Arc<Awake>> {
        self.protected.stop_if_exposed().await;
        let waking = self.sandbox.wake(reason, || self.start(work, reason));
        Ok(waking.await.map_err(|error| ErrorKind::Unavailable.error(error))?)
    }

    /// Updates the host's copy of the skills and context files. Wakes only if the last sandbox ended uncleanly.
    pub(crate) async fn refresh_mirror(self: &Arc<Self>, wake: WakePolicy) -> Result<()> {
        if !self.remote.is_unsynced().await? {
            return Ok(());
        }
        if self.sandbox.awake().is_some() {
            self.remote.sync_if_awake(Direction::Both).await?;
            if self.sandbox.awake().is_some() {
                return Ok(());
            }
        }
        self.sandbox.finish_stopping().await;
        if self.remote.is_unsynced().await? && wake == WakePolicy::AsNeeded {
            self.wake("reconcile").await?;
        }
        Ok(())
    }

    /// A progress message if a wake is expected to be slow now.
    pub(crate) async fn cause_of_slow_wake(&self) -> Option<&'static str> {
        if self.sandbox.awake().is_some() {
            None
        } else if self.site.host.pool.free_slots() == 0 {
            Some("Waiting for a free sandbox")
        } else if self.is_setup_due().await.unwrap_or(false) {
            Some("Setting up the sandbox")
        } else {
            self.site.placement().await.ok()?.backend.runs_an_image().then_some("Starting the sandbox")
        }
    }

    /// Starts the sandbox in the background. A failure is logged, and the next operation tries afresh.
    pub fn prewarm(self: &Arc<Self>) {
        self.sandbox.wake_in_background("prewarm", || self.start(Work::Other, "prewarm"));
    }

    /// The steps of one start. This runs under the sandbox's lock.
    fn start(self: &Arc<Self>, work: Work, reason: &str) -> Result<Start> {
        ensure!(!self.site.host.pool.is_closed(), "cannot start the sandbox: {SHUT_DOWN}");
        let this = self.clone();
        let reason = reason.to_owned();
        let member = self.site.keep_alive();
        let event = EventGuard::begin(&self.site, EventKind::Wake, &reason);
        let entry = event.clone();
        let waking = Arc::new(Mutex::new(Some(event)));
        let (site, failing) = (self.site.clone(), waking.clone());
        let start = Start::after(self.site.config().sandbox.timeout, move |stop| async move {
            member.inspect(|member| this.site.host.pool.keep_while_running(member));
            let mark = stop.run_until_cancelled(this.mark_awake()).await.context(CLOSED_MEANWHILE)??;
            let slot = this.site.host.pool.ask_for_slot(this.site.id(), &this.site.tenant().await);
            let slot = slot.context("cannot start the sandbox")?;
            // A stdio server's workspace may have no record yet, and so no timeline for a start that fails.
            if let Ok(None) = this.site.store().record().await {
                this.site.store().record_use().await.ok();
            }
            let slot = stop.run_until_cancelled(slot).await.context(CLOSED_MEANWHILE)??;
            let attempt = this.site.host.counters.begin_wake(&reason, &stop);
            let config = this.site.pin_config().await?;
            let environment =
                stop.run_until_cancelled(this.prepared_environment()).await.context(CLOSED_MEANWHILE)??;
            let spec = Spec { prepared: environment.as_ref().map(|it| it.folder.clone()), ..this.site.spec() };
            let lock = this.lock_once_set_up(&spec, &stop).await?;
            if locks::awake_elsewhere(&this.site.folders().root).is_some() {
                entry.remark("Another napbox process had a sandbox awake too");
            }
            // Another process may have reset or destroyed the workspace while it slept here.
            this.noted_agent_code.store(false, Ordering::Relaxed);
            let recheck = this.clone();
            spawn_blocking(move || recheck.deliveries.due.lock().compare_again()).await?;
            Ok(async move {
                let mut launch = this.launch(spec, Occupant::Agent).await?;
                let lock = Arc::new(lock);
                // A setup must not find the mark before it has run.
                if work == Work::Agents && this.site.config().setup.commands.is_empty() {
                    launch.on_ready.push(this.note_agent_code_meanwhile(lock.clone()));
                }
                let setting_up = this.clone();
                let ready = attempt.clone();
                launch.on_ready.push(hook(|awake| async move { setting_up.set_up_in(&awake).await }));
                launch.on_ready.push(hook(|awake| async move {
                    let sandbox_id = awake.sandbox_id();
                    let ms = ready.succeed();
                    if let Some(event) = waking.lock().take() {
                        event.finish(true);
                    }
                    this.restart_idle_clock();
                    tracing::info!(workspace = %this.site.id(), sandbox_id, reason, ms, "awake");
                    Ok(())
                }));
                launch.held.push(Box::new((lock, attempt, slot, config, environment, mark)));
                Ok(launch)
            })
        });
        Ok(start.on_mishap(|mishap| async move {
            let (event, cause) = match mishap {
                Mishap::FailedStart(cause) => (failing.lock().take(), cause),
                Mishap::Loss(cause) => (Some(EventGuard::begin(&site, EventKind::Loss, "sandbox")), cause),
            };
            if let Some(event) = event {
                event.fail(&site, &cause).await;
            }
        }))
    }

    async fn note_agent_code(&self) -> Result<()> {
        self.site.store().note_agent_code().await?;
        self.noted_agent_code.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Lets the mark reach the disk while the gateway starts. If that fails, so does the start.
    fn note_agent_code_meanwhile(self: &Arc<Self>, no_erasure: Arc<Lock>) -> Hook {
        let this = self.clone();
        let noting = task::spawn(async move {
            let _no_erasure = no_erasure;
            this.note_agent_code().await
        });
        hook(|_| async { noting.await? })
    }

    /// In a cluster, has the others wait for `sandbox.lease` before they take the workspace from a silent replica.
    async fn mark_awake(&self) -> Result<Option<AwakeMark>> {
        self.site.check_held()?;
        let Some(holding) = &self.site.holding else { return Ok(None) };
        let (config, owner) = (self.site.config(), self.site.store().settings().await?.owner.clone());
        holding.mark_awake(owner, config.pool.max_awake_per_owner, config.sandbox.timeout).await.map(Some)
    }

    /// Takes the shared [`locks::AWAKE`] lock, once no erasure is under way.
    pub(super) async fn lock_awake(self: &Arc<Self>) -> Result<Lock> {
        loop {
            let lock = Lock::take(&self.site.folders().root, locks::AWAKE, Mode::Shared).await?;
            if self.unfinished_erasure().await?.is_none() {
                return Ok(lock);
            }
            drop(lock);
            self.finish_erasure().await?;
        }
    }
}
