//! Runs `extra_pip` and `setup` whenever they have changed.
//!
//! If they use the agent's network settings they run in the agent's sandbox, and otherwise in temporary sandboxes. The
//! setup may have network access that the agent lacks, yet it runs among files that the agent can write. So once agent
//! code has run, pip rebuilds the venv with those files out of its `HOME` and `PATH`, and the `setup` commands, which
//! could read any of them, run without that network.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use humantime::format_duration;
use napbox_base::locks::{self, Lock, Mode};
use napbox_base::shell_quoted;
use napbox_config::{Network, SetupNetwork};
use napbox_sandbox::backend::Spec;
use napbox_sandbox::{Awake, CLOSED_MEANWHILE, Sandbox, Start};
use napbox_shared::protocol::{CommandState, Report, Request, Settings, Shell};
use tokio_util::sync::CancellationToken;

use super::Lifecycle;
use super::launch::Occupant;

/// Relative to the workdir.
const VENV: &str = ".napbox-venv";
const NETWORK_WITHHELD: &str = "It ran without the network, because an agent has worked in this workspace and the \
    command could run files that it left. Use a new workspace or, to accept that, set `setup_network = \"always-open\"`";

/// Steps that run in one sandbox.
struct Phase {
    spec: Spec,
    /// Whether the home and the workdir are kept out of `HOME` and `PATH`.
    avoids_agent_files: bool,
    steps: Vec<Step>,
    advice: &'static str,
}

struct Step {
    name: String,
    command: String,
}

impl Lifecycle {
    pub(super) async fn is_setup_due(&self) -> Result<bool> {
        let Some(wanted) = self.site.config().setup.digest() else { return Ok(false) };
        Ok(self.site.store().record().await?.and_then(|record| record.setup) != Some(wanted))
    }

    /// Runs the setup if it is due and needs its own sandbox. Returns the shared [`locks::AWAKE`] lock.
    pub(super) async fn lock_once_set_up(self: &Arc<Self>, stop: &CancellationToken) -> Result<Lock> {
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
                return self.set_up(stop).await.map(|()| awake);
            }
            // Lock exclusively: no agent may run in another process's sandbox during this setup.
            drop(awake);
            if let Some(alone) = Lock::try_take(&root, locks::AWAKE, Mode::Exclusive)? {
                let _alone = self.finish_erasure_under(alone).await?;
                self.set_up(stop).await?;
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
        let outcome = self.run_phases(|phase| async move { self.run_steps(&phase, awake).await }).await;
        // A setup for ephemeral storage may need an empty workdir, and would fail at each wake if files came back.
        if outcome.is_err() && !awake.is_gone() && !self.site.keeps_files().await {
            self.remote.record_clean_end().await?;
        }
        outcome?;
        // Kill the setup's processes, since later wakes would not have them.
        awake.ask(&Request::KillAll).await
    }

    /// Call this before writing an agent's file from outside the sandbox. It waits for a running setup that has network
    /// access, and withholds the network from later setups.
    pub async fn mark_agent_files(&self) -> Result<()> {
        let store = self.site.store();
        if self.site.config().setup.digest().is_none() || !self.setup_widens_network() {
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

    async fn set_up(self: &Arc<Self>, stop: &CancellationToken) -> Result<()> {
        self.run_phases(|phase| async move {
            let sandbox = Sandbox::default();
            let running = async { self.run_steps(&phase, &*self.start_for(&sandbox, &phase).await?).await };
            let outcome = stop.run_until_cancelled(running).await;
            sandbox.sleep(false).await;
            outcome.context(CLOSED_MEANWHILE)?
        })
        .await
    }

    async fn run_phases<F: Future<Output = Result<()>>>(&self, run: impl Fn(Phase) -> F) -> Result<()> {
        // Another process may have run the setup while this one waited for the lock.
        if !self.is_setup_due().await? {
            return Ok(());
        }
        let store = self.site.store();
        let setup = &self.site.config().setup;
        store.record_setup(None).await?;
        for phase in self.phases().await?.into_iter().filter(|phase| !phase.steps.is_empty()) {
            run(phase).await?;
        }
        tracing::info!(workspace = %self.site.id(), "set up");
        store.record_setup(setup.digest()).await
    }

    async fn phases(&self) -> Result<[Phase; 2]> {
        let setup = &self.site.config().setup;
        let mut avoids_agent_files = setup.network == SetupNetwork::Open
            && self.setup_widens_network()
            && self.site.store().has_run_agent_code().await?;
        let mut spec = self.site.spec();
        let mut advice = "Correct it under [sandbox]; the next call tries again";
        spec.options.network = if setup.network == SetupNetwork::Listed { Network::None } else { Network::Open };
        if setup.network == SetupNetwork::None {
            let options = &mut spec.options;
            (options.network, options.allow_hosts, options.credentials) =
                (Network::None, Default::default(), Vec::new());
        }
        if spec.options.network == Network::None && spec.options.allow_hosts.is_empty() {
            advice = "It ran without a network; if it needs one, set `setup_network = \"open\"` under [sandbox]";
        }
        // pip cannot be isolated from the agent's files if the agent can also replace the shell and Python.
        if avoids_agent_files && self.site.placement().await?.backend.keeps_system() {
            (spec.options.network, advice, avoids_agent_files) = (Network::None, NETWORK_WITHHELD, false);
        }
        let pip = (!setup.extra_pip.is_empty())
            .then(|| Step { name: "`extra_pip`".into(), command: pip_command(&setup.extra_pip, avoids_agent_files) });
        let pip = Phase { spec: spec.clone(), avoids_agent_files, steps: Vec::from_iter(pip), advice };
        if avoids_agent_files {
            (spec.options.network, advice) = (Network::None, NETWORK_WITHHELD);
        }
        let step = |(index, command): (usize, &String)| Step {
            name: format!("command {} of `setup`", index + 1),
            command: command.clone(),
        };
        let steps = setup.commands.iter().enumerate().map(step).collect();
        Ok([pip, Phase { spec, avoids_agent_files: false, steps, advice }])
    }

    async fn start_for(self: &Arc<Self>, sandbox: &Sandbox, phase: &Phase) -> Result<Arc<Awake>> {
        let timeout = phase.spec.options.timeout;
        let start = || {
            let this = self.clone();
            let spec = phase.spec.clone();
            let avoids_agent_files = phase.avoids_agent_files;
            Ok(Start::new(timeout, async move {
                let mut launch = this.launch(spec.clone(), Occupant::Setup).await?;
                if avoids_agent_files {
                    let workdir = this.site.workdir().await.unwrap_or_default();
                    avoid_agent_files(&mut launch.started.settings, &spec, &workdir);
                }
                Ok(launch)
            }))
        };
        sandbox.wake("setup", start).await
    }

    async fn run_steps(self: &Arc<Self>, phase: &Phase, awake: &Awake) -> Result<()> {
        let setup = &self.site.config().setup;
        let timeout = phase.spec.options.timeout;
        let mentions: Vec<&str> = setup.extra_pip.iter().chain(&setup.commands).map(String::as_str).collect();
        self.deliveries.deliver(&mentions).await?;
        let running = self.site.activity.begin("Setting up the sandbox".into());
        for (done, Step { name, command }) in phase.steps.iter().enumerate() {
            running.set_progress(format!("Setting up the sandbox: {name}"), done as f64 / phase.steps.len() as f64);
            let shell = Shell::with_timeout(command.clone(), timeout);
            let report: Report =
                awake.ask(&Request::Shell(shell)).await.with_context(|| format!("cannot run {name}"))?;
            let failure = match report.state {
                CommandState::Exited(0) => continue,
                CommandState::Exited(code) => format!("failed with exit code {code}. {}", phase.advice),
                _ => format!("did not end within {}. Raise `timeout` under [sandbox]", format_duration(timeout)),
            };
            let output = [report.stdout.trim_end(), report.stderr.trim_end(), &awake.refusals.take_hints().join("\n")]
                .join("\n");
            bail!("{name} {failure}. Its output:\n{}", if output.trim().is_empty() { "(none)" } else { output.trim() });
        }
        Ok(())
    }
}

pub(super) fn put_venv_on_path(settings: &mut Settings, workdir: &str) {
    let venv = format!("{workdir}/{VENV}");
    settings.env.entry("PATH".into()).or_default().insert_str(0, &format!("{venv}/bin:"));
    settings.env.insert("VIRTUAL_ENV".into(), venv);
}

/// Points `HOME`, `PATH` and the working directory away from every folder that an agent can write.
fn avoid_agent_files(settings: &mut Settings, spec: &Spec, workdir: &str) {
    let temporary = settings.scratch_dir.rsplit_once('/').map_or("/tmp", |(parent, _)| parent).to_owned();
    let home = settings.env.insert("HOME".into(), temporary.clone()).unwrap_or_default();
    let mounts = spec.options.mounts.iter().map(|mount| &mount.source);
    let shared = spec.options.project.iter().chain(&spec.options.writable).chain(mounts).map(|path| path.as_path());
    let writable: Vec<&Path> = shared.chain([Path::new(&home), Path::new(workdir)]).collect();
    let is_safe =
        |folder: &&str| folder.starts_with('/') && !writable.iter().any(|path| Path::new(folder).starts_with(path));
    let path = settings.env.entry("PATH".into()).or_default();
    *path = path.split(':').filter(is_safe).collect::<Vec<_>>().join(":");
    settings.start_dir = temporary;
}

fn pip_command(packages: &[String], from_nothing: bool) -> String {
    let packages: Vec<_> = packages.iter().map(|package| shell_quoted(package)).collect();
    // A venv from an interrupted run has no pip.
    let is_usable = if from_nothing { "false" } else { r#"test -x "$VIRTUAL_ENV/bin/pip""# };
    format!(
        r#"{is_usable} || {{ rm -rf "$VIRTUAL_ENV" && python3 -I -m venv "$VIRTUAL_ENV"; }} &&
        "$VIRTUAL_ENV/bin/python" -I -m pip install --no-input --disable-pip-version-check {}"#,
        packages.join(" ")
    )
}
