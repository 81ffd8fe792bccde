//! The configuration of this process, which follows its files and their approvals.

use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use anyhow::{Result, anyhow};
use napbox_base::blocking;
use napbox_config::{Config, Inputs};
use napbox_skills::Sources;
use parking_lot::Mutex;

pub struct LiveConfig {
    state: Mutex<State>,
    reloading: Mutex<()>,
    /// Where this process serves HTTP without asking for a token.
    open_port: OnceLock<u16>,
    pub skill_sources: Sources,
}

struct State {
    config: Arc<Config>,
    inputs: Arc<Inputs>,
    /// Why the files could not be read again.
    fault: Option<String>,
    /// Counts those that failed too.
    reloads: u64,
}

impl LiveConfig {
    pub fn new(config: Arc<Config>) -> Arc<Self> {
        let Config { state_dir, skills, sandbox, .. } = &*config;
        let skill_sources = Sources::new(skills.paths.clone(), state_dir.clone(), sandbox.project.clone());
        set_folders(&skill_sources, &config);
        let state =
            State { inputs: Inputs::of(&config, config.read_at).into(), config, fault: None, reloads: 0 }.into();
        Arc::new(Self { state, reloading: Mutex::default(), open_port: OnceLock::new(), skill_sources })
    }

    /// As of the last [refresh](Self::refresh).
    pub fn get(&self) -> Arc<Config> {
        self.state.lock().config.clone()
    }

    /// While no file has changed, this costs a `stat` of each.
    pub async fn refresh(self: &Arc<Self>) -> Arc<Config> {
        if self.inputs().have_changed() {
            let this = self.clone();
            blocking(move || {
                this.reload();
                Ok(())
            })
            .await
            .ok();
        }
        self.get()
    }

    /// From now on neither an edit nor an approval lets a sandbox reach this loopback port.
    pub fn keep_sandboxes_from(&self, port: u16) {
        self.open_port.set(port).ok();
    }

    pub fn open_port(&self) -> Option<u16> {
        self.open_port.get().copied()
    }

    /// What of an edit does not hold yet. `awake` is the configuration under which a sandbox was started.
    pub fn pending_notice(&self, awake: Option<&Config>) -> Option<String> {
        let state = self.state.lock();
        state.fault.clone().or_else(|| (state.config.generation > 0).then(|| state.config.pending_notice(awake))?)
    }

    pub fn reloads(&self) -> u64 {
        self.state.lock().reloads
    }

    fn inputs(&self) -> Arc<Inputs> {
        self.state.lock().inputs.clone()
    }

    fn reload(&self) {
        let _one_at_a_time = self.reloading.lock();
        let (old, inputs) = (self.get(), self.inputs());
        if !inputs.have_changed() {
            return;
        }
        inputs.settle();
        let began = SystemTime::now();
        let (config, fault) = match self.read_again(&old) {
            Ok(config) => (Arc::new(config), None),
            Err(error) => {
                let narrowed = old.with_present_hosts().and_then(|config| self.check(&config).map(|()| config));
                let but = if narrowed.is_ok() { ", but for its hosts and credentials" } else { "" };
                let fault = format!("The edited configuration is not used{but}: {error:#}");
                (narrowed.map_or(old.clone(), Arc::new), Some(fault))
            }
        };
        if (&config.ever_writable, &config.sandbox.hide) != (&old.ever_writable, &old.sandbox.hide) {
            set_folders(&self.skill_sources, &config);
        }
        let waiting = config.waiting_notice().filter(|notice| old.waiting_notice().as_ref() != Some(notice));
        for notice in fault.clone().or_else(|| config.pending_notice(Some(&old))).into_iter().chain(waiting) {
            tracing::warn!("{notice}");
        }
        let inputs = Inputs::of(&config, began).into();
        let mut state = self.state.lock();
        *state = State { inputs, config, fault, reloads: state.reloads + 1 };
    }

    fn check(&self, config: &Config) -> Result<()> {
        let checked = self.open_port().map_or(Ok(()), |port| config.keeps_sandbox_from(port));
        checked.map_err(|setting| anyhow!("--no-auth cannot go with {setting}"))
    }

    fn read_again(&self, old: &Config) -> Result<Config> {
        let config = old.reloaded()?;
        self.check(&config)?;
        // A sandbox may be awake, and must not get back what the user has just taken away.
        if old.trust.is_remembered() {
            config.trust.remember(config.sandbox.writable_folders(), &config.state_dir)?;
        }
        Ok(config)
    }
}

fn set_folders(skill_sources: &Sources, config: &Config) {
    skill_sources.set_folders(config.ever_writable.iter().cloned().collect(), config.sandbox.hide.clone());
}
