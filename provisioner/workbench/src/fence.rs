//! The fence: a sandbox on this host for one run or one install. Only this file knows how sandboxes are made.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use napbox_base::{Staging, WorkspaceFolders, blocking};
use napbox_config::{BackendKind, SandboxConfig};
use napbox_sandbox::backend::{self, Backend, Limits, MemoryLimit, Spec};
use napbox_sandbox::network::{Rules, add_proxy};
use napbox_sandbox::{Awake, Launch, Sandbox, Start};
use napbox_shared::task;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::objects::merged;
use crate::posture::{self, Bounds};
use crate::process::{self, Finished, Program};
use crate::refusal::{Code, refuse};
use crate::turn::Turn;
use crate::{NetworkName, Workbench};

/// In the order of preference.
const ON_THIS_HOST: [BackendKind; 2] = [BackendKind::Bubblewrap, BackendKind::Local];

/// A fence's folders, environment and limits. Every folder is mounted at its host path.
pub struct Setup {
    pub bounds: Bounds,
    /// Writable, and where programs start.
    pub folder: PathBuf,
    pub read_only: Vec<PathBuf>,
    /// Folders in `folder` that are read-only where the backend can do that.
    pub guarded: Vec<PathBuf>,
    /// A home that outlives the fence.
    pub home: Option<PathBuf>,
    /// Prepended to `PATH`.
    pub programs: Vec<PathBuf>,
    pub env: BTreeMap<String, String>,
    /// Whether it gets the posture's devices.
    pub has_devices: bool,
    /// Dropped when the fence's processes are gone.
    pub held: Box<dyn Send>,
}

impl Setup {
    pub fn new(folder: &Path, bounds: Bounds) -> Self {
        let (read_only, guarded, programs, env) = Default::default();
        let folder = folder.into();
        Self { bounds, folder, read_only, guarded, home: None, programs, env, has_devices: false, held: Box::new(()) }
    }
}

/// Dropping it ends its processes in the background.
pub struct Fence {
    sandbox: Sandbox,
    awake: Arc<Awake>,
    bounds: Bounds,
    memory: Option<Arc<MemoryLimit>>,
    staging: Arc<Staging>,
    /// `sandbox_action`, `enforced` and `not_enforced`, for results.
    pub report: Value,
    /// Whether the `guarded` folders are read-only.
    pub guards: bool,
}

impl Fence {
    /// Waits for a turn first.
    pub async fn start(workbench: &Workbench, setup: Setup) -> Result<Self> {
        Self::start_in(Turn::wait(workbench).await?, workbench, setup).await
    }

    pub async fn start_in(turn: Turn, workbench: &Workbench, setup: Setup) -> Result<Self> {
        let Setup { bounds, folder, read_only, guarded, home, programs, env, has_devices, held } = setup;
        let posture = workbench.posture();
        let state_dir = workbench.config().state_dir.clone();
        let staging = Arc::new(blocking(move || Staging::new(&state_dir)).await?);
        let mut spec = spec(workbench, staging.path(), bounds);
        spec.options.project = Some(folder.clone());
        spec.options.project_as_named = Some(folder);
        spec.home = home.unwrap_or(spec.home);
        spec.options.env.extend(env);
        spec.limits = Limits {
            memory: bounds.memory.map(|bytes| Arc::new(MemoryLimit::new(bytes))),
            file_size: Some(posture.quota.max(64 << 20)),
            devices: if has_devices { posture.devices.clone() } else { Vec::new() },
            ..Limits::default()
        };
        let backend = choose(workbench, &spec)?;
        let guards = backend.kind() == BackendKind::Bubblewrap;
        spec.options.read_only.extend(read_only.into_iter().chain(guarded.into_iter().filter(|_| guards)));
        spec.make_folders()?;

        let report = report(workbench, backend, &spec, bounds);
        let memory = spec.limits.memory.clone();
        let first_on_path: String = programs.iter().map(|folder| format!("{}:", folder.display())).collect();
        let timeout = spec.options.timeout;
        let audit = workbench.audit.clone();
        let held = Box::new((held, turn, memory.clone(), staging.clone()));
        let launching = Mutex::new(Some(async move {
            let mut started = backend.start(&spec).await?;
            started.settings.env.entry("PATH".into()).or_default().insert_str(0, &first_on_path);
            let mut launch = Launch { held: vec![held], ..started.into() };
            let rules = Arc::new(Rules { allowed: spec.options.allow_hosts.clone(), keys: Vec::new() });
            add_proxy(&mut launch, (backend, &spec), Arc::new(rules), audit).await?;
            Ok(launch)
        }));
        let start = || Ok(Start::new(timeout, launching.lock().take().context("a fence starts once")?));
        let sandbox = Sandbox::default();
        let awake = sandbox.wake("workbench", start).await;
        let awake =
            awake.map_err(|error| Code::Unavailable.error(format!("nothing ran without its fence: {error:#}")))?;
        Ok(Self { sandbox, awake, bounds, memory, staging, report, guards })
    }

    /// Runs a program without a shell, until it ends, its time is up or `stop` gives a reason.
    pub async fn run(&self, program: &Program, stop: impl Future<Output = String>) -> Result<Finished> {
        let mut finished = process::run(&self.awake, program, self.bounds, stop).await?;
        if self.memory.as_ref().is_some_and(|memory| memory.has_killed()) {
            finished.notes.push("A process was killed at the memory limit.".into());
        }
        finished.notes.extend(self.awake.refusals.take_hints());
        Ok(finished)
    }

    /// Runs one of napbox's own commands, with empty input.
    pub async fn run_command(&self, argv: &[&str]) -> Result<Finished> {
        let program = Program { argv: argv.iter().map(|word| (*word).to_owned()).collect(), stdin: String::new() };
        self.run(&program, std::future::pending()).await
    }

    /// Returns when its processes are gone.
    pub async fn stop(self) {
        self.sandbox.sleep(false).await;
        let staging = self.staging;
        task::spawn_blocking(move || drop(staging)).await.ok();
    }
}

/// The backend that a fence would have. This starts nothing.
pub fn backend_name(workbench: &Workbench) -> Result<&'static str> {
    let spec = spec(workbench, &workbench.records, Bounds::for_runs(workbench.posture()));
    Ok(choose(workbench, &spec)?.kind().name())
}

fn spec(workbench: &Workbench, own_folder: &Path, bounds: Bounds) -> Spec {
    let config = workbench.config();
    let posture = workbench.posture();
    // No `..Default::default()`: each new setting needs a decision on whether the fence inherits it.
    let options = SandboxConfig {
        backend: posture.backend,
        project: None,
        project_as_named: None,
        mounts: Vec::new(),
        writable: Vec::new(),
        writable_as_named: Vec::new(),
        read_only: posture.read_only.clone(),
        hide: Vec::new(),
        unprotected: Vec::new(),
        env: posture.env.clone(),
        network: bounds.network,
        allow_hosts: if bounds.has_install_hosts { posture.install_hosts.clone() } else { Default::default() },
        credentials: Vec::new(),
        certificates: config.sandbox.certificates.clone(),
        timeout: config.sandbox.timeout,
        gateway: None,
        confine_local: true,
        local_ptys: false,
        container: Default::default(),
        is_pooled: false,
    };
    Spec { options, ..Spec::new(config, WorkspaceFolders::at(own_folder.into())) }
}

fn choose(workbench: &Workbench, spec: &Spec) -> Result<&'static dyn Backend> {
    let named = workbench.posture().backend;
    let kinds = ON_THIS_HOST.into_iter().filter(|kind| named.is_none_or(|named| named == *kind));
    let backends = kinds.filter_map(|kind| backend::all().find(|backend| backend.kind() == kind));
    backend::first_able(backends, spec).or_else(|refusals| {
        refuse!(Unavailable, "no fence works on this machine, and projects never run without one:{refusals}")
    })
}

fn report(workbench: &Workbench, backend: &dyn Backend, spec: &Spec, bounds: Bounds) -> Value {
    let enforcement = backend.enforcement(spec);
    // Memory is reported from the fence's own limit, so the backend's entry for it is dropped.
    let gaps = enforcement.enforced.iter().filter(|(_, holds)| !**holds).zip(&enforcement.not_enforced);
    let mut gaps: Vec<&str> = gaps.filter(|((name, _), _)| **name != "memory").map(|(_, gap)| gap.as_str()).collect();
    let memory = spec.limits.memory.as_deref();
    gaps.extend(memory.map_or(Some("Its memory is not limited."), MemoryLimit::gap));
    let limits = json!({
        "network_access": NetworkName::from(bounds.network),
        "allow_hosts": spec.options.allow_hosts.entries(),
        "timeout_seconds": bounds.timeout.as_secs_f64(),
        "output_bytes": bounds.max_output,
        "memory": memory.map_or(json!(false), |memory| memory.means().into()),
        "memory_bytes": bounds.memory,
        "devices": if spec.limits.devices.is_empty() { Vec::new() } else { posture::devices(workbench.posture()) },
    });
    let enforced = merged(json!(enforcement.enforced), limits);
    json!({ "sandbox_action": backend.kind().name(), "enforced": enforced, "not_enforced": gaps })
}
