//! Backends: each makes a sandbox from a [`Spec`], starts the gateway in it and returns one byte stream.
//!
//! Everything else goes over that stream, so a backend knows no workspace, skill or tool.

mod allowance;
#[cfg(target_os = "linux")]
mod bubblewrap;
mod cgroup;
mod enforcement;
pub mod environment;
pub mod gateway_file;
mod gateways;
pub mod identity;
#[cfg(target_os = "linux")]
pub mod keeper;
pub mod layout;
mod limits;
#[cfg(target_os = "linux")]
mod local;
mod missing;
pub mod mount_point;
pub mod obstacle;
mod processes;
mod terminals;
pub mod view;

use std::fs::{self, Permissions};
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use napbox_base::{Activity, WorkspaceFolders, create_private_dir};
use napbox_config::{BackendKind, Config, SandboxConfig};
use napbox_shared::link::ByteStream;
use napbox_shared::protocol::Settings;

pub use allowance::{Allowance, Enforcer, Limit};
pub use enforcement::{Enforcement, Properties};
pub use environment::SandboxPaths;
pub use gateways::{Gateway, Gateways};
pub use identity::Identity;
pub use limits::{Limits, MemoryLimit};
use missing::Missing;
pub use processes::{Process, Processes};
pub use terminals::TerminalSender;
pub use view::{Grant, View};

static BUILT_IN: &[&dyn Backend] = &[
    #[cfg(target_os = "linux")]
    &bubblewrap::Bubblewrap,
    #[cfg(target_os = "linux")]
    &local::Local,
];
static REGISTERED: OnceLock<&[&dyn Backend]> = OnceLock::new();
/// Every backend, in the order in which `auto` prefers them.
static KINDS: [Missing; 7] = [
    Missing(BackendKind::Bubblewrap),
    Missing(BackendKind::Local),
    Missing(BackendKind::Docker),
    Missing(BackendKind::Kubernetes),
    Missing(BackendKind::E2b),
    Missing(BackendKind::Daytona),
    Missing(BackendKind::OpenSandbox),
];
/// Those that `auto` chooses among. A sandbox elsewhere is only made on request.
const AUTOMATIC: usize = 3;
/// How often a lease is renewed, so that two renewals can be late.
pub const RENEWALS_PER_TERM: u32 = 3;

#[derive(Clone)]
pub struct Spec {
    pub options: SandboxConfig,
    /// Never shown to the sandbox. The gateway is cached in it.
    pub state_dir: PathBuf,
    /// A host folder for the backend's own files.
    pub private_dir: PathBuf,
    pub workdir: PathBuf,
    pub home: PathBuf,
    /// The files that the host runs or obeys for this configuration.
    pub programs: Vec<PathBuf>,
    /// The file that the configuration was read from.
    pub config_file: Option<PathBuf>,
    /// Real folders in the writable ones that are to be read-only, if the backend [has mounts](Backend::has_mounts).
    pub sealed: Vec<PathBuf>,
    /// The folder of a prepared environment, which is to be readable unless the files are [remote](RemoteFiles).
    pub prepared: Option<PathBuf>,
    pub identity: Identity,
    /// Where a slow start reports its progress.
    pub activity: Activity,
    pub limits: Limits,
}

impl Spec {
    /// It has no identity yet.
    pub fn new(config: &Config, folders: WorkspaceFolders) -> Self {
        Self {
            options: config.sandbox.clone(),
            state_dir: config.state_dir.clone(),
            private_dir: folders.root,
            workdir: folders.workdir,
            home: folders.home,
            programs: config.programs.clone(),
            config_file: config.file.clone(),
            sealed: Vec::new(),
            prepared: None,
            identity: Identity::default(),
            activity: Activity::default(),
            limits: Limits::default(),
        }
    }

    pub fn make_folders(&self) -> Result<()> {
        for folder in [&self.workdir, &self.home] {
            create_private_dir(folder)?;
            // A command may have removed the owner's permissions.
            fs::set_permissions(folder, Permissions::from_mode(0o700)).ok();
        }
        Ok(())
    }
}

/// The synchronous methods spawn nothing, create nothing and send no requests.
#[async_trait]
pub trait Backend: Send + Sync {
    fn kind(&self) -> BackendKind;

    /// Those of [`SandboxConfig::special_settings`] that it honours.
    fn special_settings(&self) -> &'static [&'static str];

    /// Fails if this build lacks the backend. Checked before any setting.
    fn check_built_in(&self) -> Result<()> {
        Ok(())
    }

    /// Fails if a setting that it takes elsewhere cannot hold on this machine, or with the other settings.
    fn check_settings(&self, _: &Spec) -> Result<()> {
        Ok(())
    }

    /// Whether it runs an image, and so may keep the files away from this host, under an [`Identity`].
    fn runs_an_image(&self) -> bool {
        false
    }

    /// Whether it shows this host's folders through mounts, so that a part of one can be read-only or hidden.
    fn has_mounts(&self) -> bool {
        self.special_settings().contains(&"hide")
    }

    /// Whether changes to the sandbox's system files survive sleep too.
    fn keeps_system(&self) -> bool {
        false
    }

    /// Whether the workdir and the home survive sleep.
    fn keeps_files(&self, _: &Spec) -> bool {
        true
    }

    /// Whether a sandbox without a network has a loopback, on which to run servers and reach the proxy.
    fn has_loopback(&self, _: &Spec) -> bool {
        true
    }

    /// Whether no file can be renamed or linked into another folder, even within the workdir.
    fn refuses_moves(&self, _: &Spec) -> bool {
        false
    }

    /// Whether the vendor lets a sandbox without a network reach some hosts.
    fn has_own_allow_list(&self, _: &Spec) -> bool {
        false
    }

    /// Changes `options` so that a new sandbox is made by the service that has this [`Identity::storage`].
    fn place_beside(&self, _storage: &str, _options: &mut SandboxConfig) {}

    /// Fails, with the cause and the fix, if this machine is known to be unable to run the backend.
    fn check(&self, spec: &Spec) -> Result<()>;

    /// Like [`check`](Self::check), and also asks the engine or the cluster whether it is there. It makes no sandbox.
    async fn ping(&self, spec: &Spec) -> Result<()> {
        self.check(spec)
    }

    /// The workdir as commands will see it, if that can be known without starting.
    fn workdir(&self, spec: &Spec) -> Option<String>;

    fn enforcement(&self, spec: &Spec) -> Enforcement;

    /// The limits on a workspace's sandbox. This host's defaults say nothing about a sandbox elsewhere.
    fn allowance(&self, spec: &Spec) -> Allowance {
        Allowance::new(&spec.options.container, None)
    }

    /// Starts a sandbox with the gateway in it. Dropping the future, or the result, leaves nothing running.
    async fn start(&self, spec: &Spec) -> Result<Started>;

    /// Removes all that it stores under the identity, whose sandbox has ended. Idempotent.
    async fn destroy(&self, _: &Spec) -> Result<()> {
        Ok(())
    }
}

/// A sandbox whose gateway is waiting for its hello.
pub struct Started {
    pub sandbox_id: String,
    pub stream: Box<dyn ByteStream>,
    pub settings: Settings,
    pub instance: Box<dyn Instance>,
    /// Set where the workdir and the home are not the host folders of the [`Spec`].
    pub remote: Option<RemoteFiles>,
    /// Set where the gateway ends unless it hears from the host this often.
    pub lease: Option<Duration>,
}

/// Files that the host cannot see.
#[derive(Clone)]
pub struct RemoteFiles {
    /// Changes if the files were lost and recreated. The next start gets it as [`Identity::storage`].
    pub storage: String,
    /// Whether they have gone back to what they were before the last start.
    pub are_older: bool,
    /// As commands see it.
    pub workdir: String,
    /// Where a copy of [`Spec::prepared`] can be kept, outside the workdir and the home.
    pub prepared_dir: String,
}

/// Where a sandbox's 127.0.0.1 is.
#[derive(Clone, Copy, PartialEq)]
pub enum Loopback {
    /// In a network of its own.
    Own,
    /// It shares this host's network.
    Host,
    /// At this address of the host's loopback, and it has no other network.
    At(Ipv4Addr),
    Missing,
}

/// A backend's handle on a running sandbox. Dropping it ends the sandbox in the background.
#[async_trait]
pub trait Instance: Send {
    /// Waits until the backend sees the sandbox end, which the link need not show. Cancel-safe.
    async fn ended(&mut self);

    /// The process on this host that outlives all the sandbox's others, if there is one.
    async fn first_process(&mut self) -> Option<u32> {
        None
    }

    fn loopback(&self) -> Loopback {
        Loopback::Own
    }

    /// Set where the gateway cannot open terminals by itself.
    fn take_terminal_sender(&mut self) -> Option<TerminalSender> {
        None
    }

    /// Assigns a spare sandbox to `workspace`. Returns false if that has files here already.
    async fn assign(&mut self, _workspace: &str) -> Result<bool> {
        Ok(true)
    }

    /// Ends the sandbox, whose stream has been closed, and returns when its processes are gone.
    ///
    /// The text says how it ended, with the cause and the fix where it could not start.
    async fn stop(self: Box<Self>) -> String;
}

/// Adds the backends of another crate. Only the first call counts.
pub fn register(backends: &'static [&'static dyn Backend]) {
    REGISTERED.get_or_init(|| backends);
}

/// One of each kind. Where this build lacks it, it is one that says why.
pub fn all() -> impl Iterator<Item = &'static dyn Backend> {
    KINDS.iter().map(|missing| {
        let mut present = BUILT_IN.iter().chain(REGISTERED.get().copied().unwrap_or_default());
        present.find(|backend| backend.kind() == missing.0).map_or(missing as &dyn Backend, |backend| *backend)
    })
}

/// The backend that `spec` names or, for `auto`, the first that takes its settings and passes its check.
pub fn choose(spec: &Spec) -> Result<&'static dyn Backend> {
    // A check is only a prediction, so a backend that the operator named is always tried.
    if let Some(kind) = spec.options.backend {
        return named(kind.name());
    }
    first_able(all().take(AUTOMATIC), spec).or_else(|refusals| bail!("no backend works on this machine:{refusals}"))
}

/// Fails if the backend that `spec` names, or each one of `auto`, refuses a setting. Whether one works is not asked.
pub fn refuse_settings(spec: &Spec) -> Result<()> {
    if let Some(kind) = spec.options.backend {
        return refuse_special_settings(named(kind.name())?, spec);
    }
    let built_in = all().take(AUTOMATIC).filter(|backend| backend.check_built_in().is_ok());
    let refusals: Option<String> =
        built_in.map(|backend| Some(format!("\n- {:#}", refuse_special_settings(backend, spec).err()?))).collect();
    refusals.filter(|all| !all.is_empty()).map_or(Ok(()), |all| bail!("no backend takes these settings:{all}"))
}

/// The first that takes the settings of `spec` and passes its check, or else a line for each that says why not.
pub fn first_able(
    backends: impl IntoIterator<Item = &'static dyn Backend>,
    spec: &Spec,
) -> Result<&'static dyn Backend, String> {
    let mut refusals = String::new();
    for backend in backends {
        match refuse_special_settings(backend, spec).and_then(|()| backend.check(spec)) {
            Ok(()) => return Ok(backend),
            Err(error) => refusals += &format!("\n- {}: {error:#}", backend.kind().name()),
        }
    }
    Err(refusals)
}

pub fn named(name: &str) -> Result<&'static dyn Backend> {
    let found = all().find(|backend| backend.kind().name() == name);
    found.with_context(|| format!("this napbox lacks the backend `{name}`; upgrade napbox"))
}

/// [`Backend::destroy`], within the spec's time limit.
pub async fn destroy_in_time(backend: &dyn Backend, spec: &Spec) -> Result<()> {
    let destroying = tokio::time::timeout(spec.options.timeout, backend.destroy(spec)).await;
    let outcome = destroying.context("it took longer than `timeout`").flatten();
    outcome.with_context(|| format!("cannot remove what the backend `{}` keeps", backend.kind().name()))
}

/// Ignoring a limit or an image would give the operator a different sandbox from the one they asked for.
pub fn refuse_special_settings(backend: &dyn Backend, spec: &Spec) -> Result<()> {
    backend.check_built_in()?;
    let is_foreign = |setting: &&str| !backend.special_settings().contains(setting);
    let Some(setting) = spec.options.special_settings().find(is_foreign) else { return backend.check_settings(spec) };
    let able = all().filter(|other| other.special_settings().contains(&setting));
    let able: Vec<_> = able.map(|other| other.kind().name()).collect();
    bail!(
        "the backend `{}` cannot honour `{setting}`; remove that setting, or use {}",
        backend.kind().name(),
        able.join(" or ")
    )
}

/// The gateway that runs on this host as a keeper. It is written into the state directory, unless it is there.
pub fn host_gateway(state_dir: &Path) -> Result<PathBuf> {
    gateway_file::install(state_dir, Gateways::embedded().preferred())
}

pub fn new_sandbox_id() -> String {
    napbox_shared::random_token()[..12].to_owned()
}
