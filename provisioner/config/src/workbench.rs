//! The `[workbench]` table.

use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use crate::sandbox::network::allow_list;
use crate::{AllowList, BackendKind, KEYS, Network, Runtime, SandboxConfig, Setting, Sources, Toolset};

const PROJECTS_DIR: &str = "workbench.projects_dir";

#[derive(Clone)]
pub struct WorkbenchConfig {
    /// Without symlinks. It is made when it is first needed.
    pub projects_dir: PathBuf,
    /// `None` is `auto`.
    pub backend: Option<BackendKind>,
    pub network: Network,
    pub install_network: Network,
    /// What installers reach through the host, if `install_network` is none.
    pub install_hosts: AllowList,
    /// Whether packages may run code of their own while they are installed.
    pub install_scripts: bool,
    pub runtimes: Vec<Runtime>,
    pub timeout: Duration,
    pub install_timeout: Duration,
    /// `None` is unlimited.
    pub memory: Option<u64>,
    /// For each of a run's two streams.
    pub max_output: u64,
    /// For each project.
    pub quota: u64,
    /// For each owner, here and in `keep_runs`.
    pub max_projects: usize,
    pub keep_runs: usize,
    pub max_tool_size: u64,
    /// Concurrent runs, across all processes that share the state directory.
    pub max_running: usize,
    pub devices: Vec<PathBuf>,
    pub read_only: Vec<PathBuf>,
    pub env: BTreeMap<String, String>,
    /// On top of `env`, for installers alone.
    pub install_env: BTreeMap<String, String>,
    pub approval: bool,
}

/// `None` if the workbench is off.
pub fn read(
    sources: &Sources,
    sandbox: &SandboxConfig,
    state_dir: &Path,
    toolsets: &[Toolset],
) -> Result<Option<WorkbenchConfig>> {
    let Some(projects_dir) = sources.read(PROJECTS_DIR, |setting| projects_dir(setting, sandbox, state_dir))? else {
        let listed = sources.get("toolsets").filter(|_| toolsets.contains(&Toolset::Workbench));
        let mut set =
            KEYS.iter().filter(|key| key.name.starts_with("workbench.")).filter_map(|key| sources.get(key.name));
        return match listed.or_else(|| set.next()) {
            Some(setting) => Err(setting.error("needs a folder for projects; set `projects_dir` under [workbench]")),
            None => Ok(None),
        };
    };
    let backends = [("auto", None), ("bubblewrap", Some(BackendKind::Bubblewrap)), ("local", Some(BackendKind::Local))];
    let network = |key| sources.read(key, |it| it.choice(Network::NAMES));
    let flag = |key| sources.read(key, Setting::flag);
    let size = |key| sources.read(key, |setting| setting.size(1));
    let duration = |key| sources.read(key, Setting::duration);
    let env = |key| sources.read(key, Setting::table);
    let run_network = network("workbench.network")?.unwrap_or(Network::None);
    let install_network = network("workbench.install_network")?;
    let install_hosts = match (sources.get("workbench.install_hosts"), install_network, run_network) {
        (None, None, Network::None) => sandbox.allow_hosts.clone(),
        _ => allow_list(sources, "workbench.install_hosts", install_network.unwrap_or(run_network))?,
    };
    Ok(Some(WorkbenchConfig {
        projects_dir,
        backend: sources.read("workbench.backend", |setting| setting.choice(&backends))?.flatten(),
        network: run_network,
        install_network: install_network.unwrap_or(run_network),
        install_hosts,
        install_scripts: flag("workbench.install_scripts")?.unwrap_or(false),
        runtimes: match sources.get("workbench.runtimes") {
            Some(_) => sources.read_each("workbench.runtimes", |setting| setting.choice(&Runtime::spellings()))?,
            None => Runtime::ALL.into(),
        },
        timeout: duration("workbench.timeout")?.unwrap_or(Duration::from_secs(300)),
        install_timeout: duration("workbench.install_timeout")?.unwrap_or(Duration::from_secs(600)),
        memory: sources.read("workbench.memory", memory)?.unwrap_or(Some(4 << 30)),
        max_output: sources.read("workbench.max_output", max_output)?.unwrap_or(100 << 10),
        quota: size("workbench.quota")?.unwrap_or(20 << 30),
        max_projects: sources.count("workbench.max_projects")?.unwrap_or(100),
        keep_runs: sources.count("workbench.keep_runs")?.unwrap_or(200),
        max_tool_size: size("workbench.max_tool_size")?.unwrap_or(1 << 30),
        max_running: sources.count("workbench.max_running")?.unwrap_or(8),
        devices: sources.read_each("workbench.devices", device)?,
        read_only: match sources.get("workbench.read_only") {
            Some(_) => sources.read_each("workbench.read_only", Setting::existing_path)?,
            None => sandbox.read_only.clone(),
        },
        env: env("workbench.env")?.unwrap_or_else(|| sandbox.env.clone()),
        install_env: env("workbench.install_env")?.unwrap_or_default(),
        approval: flag("workbench.approval")?.unwrap_or(false),
    }))
}

fn projects_dir(setting: &Setting, sandbox: &SandboxConfig, state_dir: &Path) -> Result<PathBuf> {
    let real = |path: &Path| -> Result<PathBuf> {
        let existing = path.ancestors().find(|folder| folder.exists()).unwrap_or(path);
        Ok(setting.real_folder(existing)?.components().chain(path.strip_prefix(existing)?.components()).collect())
    };
    let folder = real(&setting.path()?)?;
    let state_dir = real(state_dir)?;
    if state_dir.starts_with(&folder) {
        return Err(setting.error(format!("holds the state directory {}; name another folder", state_dir.display())));
    }
    // A sandbox that could swap a project for a symlink could choose which folder a run can access.
    match sandbox.writable_folders().find(|other| folder.starts_with(other) || other.starts_with(&folder)) {
        None => Ok(folder),
        Some(other) => Err(setting.error(format!(
            "overlaps {}, which the workspace's sandbox can write; name a folder apart from it",
            other.display()
        ))),
    }
}

fn memory(setting: &Setting) -> Result<Option<u64>> {
    if setting.is("unlimited") { Ok(None) } else { setting.size(32 << 20).map(Some) }
}

fn max_output(setting: &Setting) -> Result<u64> {
    match setting.size(1)? {
        size if size > 2 << 20 => Err(setting.error("must be at most 2MiB; have programs write more to a file")),
        size => Ok(size),
    }
}

fn device(setting: &Setting) -> Result<PathBuf> {
    let path = setting.real_path(&setting.path()?)?;
    let kind = path.metadata()?.file_type();
    if kind.is_char_device() || (kind.is_dir() && path.parent().is_some_and(|parent| parent.starts_with("/dev"))) {
        return Ok(path);
    }
    Err(setting.error(format!("names {}, which is neither a character device nor a folder in /dev", path.display())))
}
