//! Runs `setup` whenever it has changed.
//!
//! With the agent's network settings it runs in the agent's sandbox, and otherwise in a temporary one. It runs among
//! files that the agent can write, so once agent code has run, it gets no network that the agent lacks.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use napbox_base::locks::{self, Lock, Mode};
use napbox_config::{Network, SetupNetwork};
use napbox_sandbox::backend::Spec;
use napbox_sandbox::{Awake, CLOSED_MEANWHILE, Sandbox, Start};
use tokio_util::sync::CancellationToken;

use super::Lifecycle;
use super::launch::Occupant;
use crate::steps::{self, Step};

const NETWORK_WITHHELD: &str = "It ran without the network, because an agent has worked in this workspace and the \
    command could run files that it left. Move it to `prepare`, use a new workspace or, to accept that, set \
    `setup_network = \"always-open\"`";

impl Lifecycle {
    pub(super) async fn is_setup_due(&self) -> Result<bool> {
        let setup = &self.site.config().setup;
        let Some(wanted) = setup.digest().filter(|_| !setup.commands.is_empty()) else { return Ok(false) };
        Ok(self.site.store().record().await?.and_then(|record| record.setup) != Some(wanted))
    }

    /// Runs the setup if it is due and needs its own sandbox. Returns the shared [`locks::AWAKE`] lock.
    pub(super) async fn lock_once_set_up(self: &Arc<Self>, spec: &Spec, stop: &CancellationToken) -> Result<Lock> {
        let root = self.site.folders().root;
        let mut waited = std::time::Duration::ZERO;
        loop {
            let awake = stop.run_until_cancelled(self.lock_awake()).await.context(CLOSED_MEANWHILE)??;
            if !self.setup_runs_apart() || !self.is_setup_due().await? {
                return Ok(awake);
            }
            ensure!(
                self.site.keeps_files().await,
                "the setup has a network of its own, so it runs in another sandbox, whose ephemeral files would be lost; \
                 give `storage` a size, or remove `setup_network`"
            );
            if !self.setup_widens_network() {
                let turn = stop.run_until_cancelled(Lock::take(&root, locks::SETUP, Mode::Exclusive));
                let _turn = turn.await.context(CLOSED_MEANWHILE)??;
                return self.set_up(spec, stop).await.map(|()| awake);
            }
            // Lock exclusively: no agent may run in another process's sandbox during this setup.
            drop(awake);
            if let Some(alone) = Lock::try_take(&root, locks::AWAKE, Mode::Exclusive)? {
                let _alone = self.finish_erasure_under(alone).await?;
                self.set_up(spec, stop).await?;
            } else if waited < locks::RELEASE_TIMEOUT {
                tokio::time::sleep(locks::RETRY).await;
                waited += locks::RETRY;
            } else {
                bail!(self.site.refusal_while_awake("set up"));
            }
        }
    }

    /// Runs the setup in the agent's sandbox, if it is due.
    pub(super) async fn set_up_in(self: &Arc<Self>, awake: &Awake) -> Result<()> {
        if !self.is_setup_due().await? {
            return Ok(());
        }
        ensure!(!self.setup_runs_apart(), "its files were lost, so its setup must run again; repeat the call");
        let _turn = Lock::take(&self.site.folders().root, locks::SETUP, Mode::Exclusive).await?;
        let outcome = self
            .record_run(self.site.spec(), |spec, advice| async move { self.run_steps(awake, &spec, advice).await })
            .await;
        // A setup for ephemeral storage may need an empty workdir, and would fail at each wake if files came back.
        if outcome.is_err() && !awake.is_gone() && !self.site.keeps_files().await {
            self.remote.record_clean_end().await?;
        }
        outcome
    }

    /// Call this before writing an agent's file from outside the sandbox. It waits for a running setup that has network
    /// access, and withholds the network from later setups.
    pub async fn mark_agent_files(&self) -> Result<()> {
        let store = self.site.store();
        if self.site.config().setup.commands.is_empty() || !self.setup_widens_network() {
            return store.note_agent_code().await;
        }
        let _no_setup = Lock::take(&self.site.folders().root, locks::AWAKE, Mode::Shared).await?;
        store.note_agent_code().await
    }

    fn setup_runs_apart(&self) -> bool {
        let config = self.site.config();
        match config.setup.network {
            SetupNetwork::Listed => false,
            SetupNetwork::None => true,
            SetupNetwork::Open | SetupNetwork::AlwaysOpen => config.sandbox.network == Network::None,
        }
    }

    fn setup_widens_network(&self) -> bool {
        let config = self.site.config();
        config.sandbox.network == Network::None
            && matches!(config.setup.network, SetupNetwork::Open | SetupNetwork::AlwaysOpen)
    }

    async fn set_up(self: &Arc<Self>, spec: &Spec, stop: &CancellationToken) -> Result<()> {
        self.record_run(spec.clone(), |spec, advice| async move {
            let sandbox = Sandbox::default();
            let start = || {
                let (this, spec) = (self.clone(), spec.clone());
                Ok(Start::new(spec.options.timeout, async move { this.launch(spec, Occupant::Setup).await }))
            };
            let running = async { self.run_steps(&*sandbox.wake("setup", start).await?, &spec, advice).await };
            let outcome = stop.run_until_cancelled(running).await;
            sandbox.sleep(false).await;
            outcome.context(CLOSED_MEANWHILE)?
        })
        .await
    }

    /// Calls `run` with `spec` on the setup's network, and with the advice for a failure.
    async fn record_run<F>(&self, mut spec: Spec, run: impl FnOnce(Spec, &'static str) -> F) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        // Another process may have run the setup while this one waited for the lock.
        if !self.is_setup_due().await? {
            return Ok(());
        }
        let (store, setup) = (self.site.store(), &self.site.config().setup);
        setup.apply_network(&mut spec.options);
        let mut advice = steps::advice(&spec);
        if setup.network == SetupNetwork::Open && self.setup_widens_network() && store.has_run_agent_code().await? {
            (spec.options.network, advice) = (Network::None, NETWORK_WITHHELD);
        }
        store.record_setup(None).await?;
        run(spec, advice).await?;
        tracing::info!(workspace = %self.site.id(), "set up");
        store.record_setup(setup.digest()).await
    }

    async fn run_steps(&self, awake: &Awake, spec: &Spec, advice: &str) -> Result<()> {
        let commands = &self.site.config().setup.commands;
        self.deliveries.deliver(&Vec::from_iter(commands.iter().map(String::as_str))).await?;
        steps::run(awake, spec, "Setting up the sandbox", Step::of_setting("setup", commands).collect(), advice).await
    }
}
