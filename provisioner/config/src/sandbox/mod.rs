//! The `[sandbox]` table.

pub mod containers;
pub mod credentials;
pub mod hosted;
pub mod lifecycle;
pub mod limits;
pub mod mounts;
pub mod network;
pub mod protected;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use napbox_base::host_path;
use napbox_shared::{is_program, resolve};

use crate::setting::without_repeats;
use crate::{AllowList, ContainerConfig, PoolConfig, Setting, Sources};
use credentials::Credential;
use mounts::MountConfig;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct SandboxConfig {
    /// `None` is `auto`.
    pub backend: Option<BackendKind>,
    pub project: Option<PathBuf>,
    /// The project's path with its symlinks still in it.
    pub project_as_named: Option<PathBuf>,
    pub mounts: Vec<MountConfig>,
    /// More folders like the project, likewise without and with their symlinks.
    pub writable: Vec<PathBuf>,
    pub writable_as_named: Vec<PathBuf>,
    pub read_only: Vec<PathBuf>,
    /// Absolute, with symlinks unresolved. These and the `unprotected` paths need not exist.
    pub hide: Vec<PathBuf>,
    pub unprotected: Vec<PathBuf>,
    pub env: BTreeMap<String, String>,
    pub network: Network,
    /// What it reaches through the host, if `network` is none.
    pub allow_hosts: AllowList,
    pub credentials: Vec<Credential>,
    /// Extra CA certificates for those hosts, in PEM.
    pub certificates: Option<Arc<str>>,
    /// For each start or stop.
    pub timeout: Duration,
    /// A gateway to use in place of the embedded one.
    pub gateway: Option<PathBuf>,
    pub confine_local: bool,
    pub local_ptys: bool,
    pub container: ContainerConfig,
    /// Whether `pool.size` asks for ready sandboxes.
    pub is_pooled: bool,
}

impl SandboxConfig {
    /// The host's folders that the sandbox can write, besides its own. They have no symlinks in them.
    pub fn writable_folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.mounts
            .iter()
            .filter(|mount| mount.writable)
            .map(|mount| &mount.source)
            .chain(&self.project)
            .chain(&self.writable)
    }

    /// Whether the sandbox can change what `path` leads to.
    pub fn can_change(&self, path: &Path) -> bool {
        resolve(path).route().any(|step| self.writable_folders().any(|folder| step.starts_with(folder)))
    }

    /// Whether `path` lies in one of the user's folders that the sandbox sees, and is not hidden.
    pub fn can_read(&self, path: &Path) -> bool {
        let path = resolve(path).real;
        let holds_it = |folder: &PathBuf| path.starts_with(resolve(folder).real);
        let mut folders = self.writable_folders().chain(&self.read_only).chain(self.mounts.iter().map(|it| &it.source));
        folders.any(holds_it) && !self.hide.iter().any(holds_it)
    }

    /// The program on the host's `PATH`, passing over folders where the sandbox could have put one.
    pub fn find_host_program(&self, name: &str) -> Option<PathBuf> {
        host_path().into_iter().map(|folder| folder.join(name)).find(|path| is_program(path) && !self.can_change(path))
    }

    /// The settings in use that only some backends support.
    pub fn special_settings(&self) -> impl Iterator<Item = &'static str> + use<> {
        let container = &self.container;
        let settings = [
            ("project", self.project.is_some()),
            ("mounts", !self.mounts.is_empty()),
            ("writable", !self.writable.is_empty()),
            ("read_only", !self.read_only.is_empty()),
            ("hide", !self.hide.is_empty()),
            ("allow_hosts", !self.allow_hosts.is_empty()),
            ("image", container.image.is_some()),
            ("memory", container.memory.is_some()),
            ("cpus", container.cpus.is_some()),
            ("pids", container.pids.is_some()),
            ("temporary", container.temporary.is_some()),
            ("user", container.user.is_some()),
            ("labels", !container.labels.is_empty()),
            ("pool.size", self.is_pooled),
        ];
        settings.into_iter().filter_map(|(name, is_used)| is_used.then_some(name))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendKind {
    Bubblewrap,
    Local,
    Docker,
    Kubernetes,
    E2b,
    Daytona,
    OpenSandbox,
}

impl BackendKind {
    pub const ALL: &[Self] =
        &[Self::Bubblewrap, Self::Local, Self::Docker, Self::Kubernetes, Self::E2b, Self::Daytona, Self::OpenSandbox];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bubblewrap => "bubblewrap",
            Self::Local => "local",
            Self::Docker => "docker",
            Self::Kubernetes => "kubernetes",
            Self::E2b => "e2b",
            Self::Daytona => "daytona",
            Self::OpenSandbox => "opensandbox",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    None,
    Open,
}

impl Network {
    pub(crate) const NAMES: &[(&str, Self)] = &[("none", Self::None), ("open", Self::Open)];
}

pub fn read(sources: &Sources, pool: &PoolConfig) -> Result<SandboxConfig> {
    let backends = BackendKind::ALL.iter().map(|kind| (kind.name(), Some(*kind)));
    let backends: Vec<_> = [("auto", None)].into_iter().chain(backends).collect();
    let network = sources.read("sandbox.network", |setting| setting.choice(Network::NAMES))?.unwrap_or(Network::None);
    let project = sources.read("sandbox.project", |setting| setting.real_folder(&setting.path()?))?;
    let mounts = mounts::read(sources)?;
    let writable =
        without_repeats(sources.read_each("sandbox.writable", |setting| setting.real_folder(&setting.path()?))?);
    let folders: Vec<_> = project.iter().chain(&writable).chain(mounts.iter().map(|mount| &mount.source)).collect();
    let hide = without_repeats(protected::paths(sources, "sandbox.hide", &folders)?);
    protected::check_hidden(sources, &hide, &folders, pool.size > 0)?;
    let mut sandbox = SandboxConfig {
        credentials: Vec::new(),
        hide,
        unprotected: protected::paths(sources, "sandbox.unprotected", &folders)?,
        backend: sources.read("sandbox.backend", |setting| setting.choice(&backends))?.flatten(),
        project,
        project_as_named: sources.read("sandbox.project", Setting::path)?,
        mounts,
        writable,
        writable_as_named: without_repeats(sources.read_each("sandbox.writable", Setting::path)?),
        read_only: without_repeats(sources.read_each("sandbox.read_only", Setting::existing_path)?),
        env: sources.read("sandbox.env", Setting::table)?.unwrap_or_default(),
        network,
        allow_hosts: network::allow_list(sources, "sandbox.allow_hosts", network)?,
        certificates: sources.read("sandbox.ca_file", network::certificates)?,
        timeout: sources.read("sandbox.timeout", Setting::duration)?.unwrap_or(DEFAULT_TIMEOUT),
        gateway: sources.read("sandbox.gateway", Setting::file)?,
        container: containers::read(sources)?,
        is_pooled: pool.size > 0,
        local_ptys: sources.read("sandbox.local.ptys", Setting::flag)?.unwrap_or(false),
        confine_local: sources.read("sandbox.local.confine", Setting::flag)?.unwrap_or(true),
    };
    sandbox.credentials = credentials::read_for(sources, &sandbox)?;
    Ok(sandbox)
}
