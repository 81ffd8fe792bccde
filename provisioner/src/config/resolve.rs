//! Turns the settings into the checked configuration.

use std::path::{Component, PathBuf};
use std::time::Duration;

use anyhow::Result;
use napbox_shared::mcp::router::RouterOptions;
use napbox_shared::names::WorkspaceId;

use super::lifecycle::{self, duration_or_never};
use super::setting::Setting;
use super::sources::Sources;
use super::{
    BackendKind, Config, Materialize, MountConfig, Network, SandboxConfig, SkillsConfig, Toolset, WorkspaceConfig,
    containers, defaults, http, network, servers, workbench,
};

const DEFAULT_SANDBOX_TIMEOUT: Duration = Duration::from_secs(300);
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// Within the minute after which many clients give up on a call.
const DEFAULT_JOB_AFTER: Duration = Duration::from_secs(50);
const DEFAULT_MAX_UPLOAD_SIZE: u64 = 1 << 30;
/// Room for the notice that takes a result's place.
const MIN_RESULT_SIZE: u64 = 1000;

/// The folders of the workdir that napbox fills itself.
const RESERVED_MOUNT_NAMES: &[&str] = &["skills", crate::files::OWN_FOLDER];

pub fn resolve(sources: &Sources, default_id: WorkspaceId) -> Result<Config> {
    let sandbox = sandbox(sources)?;
    let servers = servers::read(sources, sandbox.project.as_deref())?;
    let default_state_dir = || defaults::state_dir(sources.surroundings);
    let state_dir = sources.read("state_dir", state_dir)?.map_or_else(default_state_dir, Ok)?;
    let beyond_the_file = default_state_dir().ok().filter(|_| !sources.is_overridden("state_dir"));
    Ok(Config {
        approvals_dir: beyond_the_file.as_ref().unwrap_or(&state_dir).join("approvals"),
        workbench: workbench::read(sources, &sandbox, &state_dir, &toolsets(sources)?)?,
        audit_log: sources.read("audit_log", |setting| network::audit_log(setting, &sandbox, &state_dir))?,
        state_dir,
        toolsets: toolsets(sources)?,
        workspace: workspace(sources, default_id)?,
        skills: skills(sources)?,
        setup: lifecycle::setup(sources, &sandbox)?,
        pool: lifecycle::pool(sources)?,
        sandbox,
        http: http::read(sources)?,
        companion: super::companion::read(sources)?,
        servers: servers.entries,
        server_flags: servers::flags(sources)?,
        files: servers.files,
    })
}

/// It is made when it is first needed.
fn state_dir(setting: &Setting) -> Result<PathBuf> {
    let path = setting.path()?;
    if let Some(existing) = path.ancestors().find(|folder| folder.exists()) {
        setting.real_folder(existing)?;
    }
    Ok(path)
}

fn toolsets(sources: &Sources) -> Result<Vec<Toolset>> {
    if sources.get("toolsets").is_none() {
        return Ok(vec![Toolset::Core]);
    }
    let names = [
        ("core", Toolset::Core),
        ("manage", Toolset::Manage),
        ("workbench", Toolset::Workbench),
        ("companion", Toolset::Companion),
    ];
    sources.read_each("toolsets", |setting| setting.choice(&names))
}

fn workspace(sources: &Sources, default_id: WorkspaceId) -> Result<WorkspaceConfig> {
    let id = |setting: &Setting| {
        setting.text()?.trim().parse().map_err(|error| setting.error(format!("cannot be used: {error}")))
    };
    let router = RouterOptions::default();
    let starts = [("lazy", false), ("prewarm", true)];
    Ok(WorkspaceConfig {
        id: sources.read("workspace.id", id)?.unwrap_or(default_id),
        prewarm: sources.read("workspace.start", |setting| setting.choice(&starts))?.unwrap_or(false),
        idle_timeout: sources.read("workspace.idle_timeout", duration_or_never)?.unwrap_or(Some(DEFAULT_IDLE_TIMEOUT)),
        delete_after: sources.read("workspace.delete_after", duration_or_never)?.flatten(),
        job_after: sources.read("workspace.job_after", Setting::duration)?.unwrap_or(DEFAULT_JOB_AFTER),
        discovery_timeout: sources
            .read("workspace.discovery_timeout", Setting::duration)?
            .unwrap_or(router.discovery_timeout),
        max_tool_name_length: sources
            .read("workspace.max_tool_name_length", |setting| setting.count(16..=128))?
            .unwrap_or(router.max_name_length),
        // Prose for the model, in which `${HOME}` is meant as it stands.
        instructions: sources.read("workspace.instructions", |setting| Ok(setting.field.text()?.to_owned()))?,
        context_files: sources.read_each("workspace.context_files", context_file)?,
        max_upload_size: sources
            .read("workspace.max_upload_size", |setting| setting.size(1))?
            .unwrap_or(DEFAULT_MAX_UPLOAD_SIZE),
        max_result_size: sources.read("workspace.max_result_size", |setting| setting.size(MIN_RESULT_SIZE))?,
    })
}

/// A path in the workspace, not on this host.
fn context_file(setting: &Setting) -> Result<PathBuf> {
    let path = PathBuf::from(setting.text()?);
    let is_inside = path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if !is_inside || path.file_name().is_none() || path.starts_with("~") {
        return Err(
            setting.error("must name a file from the project or the workdir, without `..`, as in \"MEMORY.md\"")
        );
    }
    Ok(path)
}

fn skills(sources: &Sources) -> Result<SkillsConfig> {
    let modes = [("on-demand", Materialize::OnDemand), ("all", Materialize::All)];
    Ok(SkillsConfig {
        paths: without_repeats(sources.read_each("skills.paths", Setting::unresolved_path)?),
        materialize: sources
            .read("skills.materialize", |setting| setting.choice(&modes))?
            .unwrap_or(Materialize::OnDemand),
    })
}

fn sandbox(sources: &Sources) -> Result<SandboxConfig> {
    let backends = BackendKind::ALL.iter().map(|kind| (kind.name(), Some(*kind)));
    let backends: Vec<_> = [("auto", None)].into_iter().chain(backends).collect();
    let networks = [("none", Network::None), ("open", Network::Open)];
    let network = sources.read("sandbox.network", |setting| setting.choice(&networks))?.unwrap_or(Network::None);
    Ok(SandboxConfig {
        backend: sources.read("sandbox.backend", |setting| setting.choice(&backends))?.flatten(),
        project: sources.read("sandbox.project", |setting| setting.real_folder(&setting.path()?))?,
        project_as_named: sources.read("sandbox.project", Setting::path)?,
        mounts: mounts(sources)?,
        read_only: without_repeats(sources.read_each("sandbox.read_only", Setting::existing_path)?),
        env: sources.read("sandbox.env", Setting::table)?.unwrap_or_default(),
        network,
        allow_hosts: network::allow_list(sources, "sandbox.allow_hosts", network)?,
        certificates: sources.read("sandbox.ca_file", network::certificates)?,
        timeout: sources.read("sandbox.timeout", Setting::duration)?.unwrap_or(DEFAULT_SANDBOX_TIMEOUT),
        gateway: sources.read("sandbox.gateway", Setting::file)?,
        container: containers::read(sources)?,
        is_pooled: lifecycle::pool(sources)?.size > 0,
        local_ptys: sources.read("sandbox.local.ptys", |setting| Ok(setting.field.flag()?))?.unwrap_or(false),
        confine_local: sources.read("sandbox.local.confine", |setting| Ok(setting.field.flag()?))?.unwrap_or(true),
    })
}

fn mounts(sources: &Sources) -> Result<Vec<MountConfig>> {
    let mut mounts: Vec<MountConfig> = Vec::new();
    sources.read_each("sandbox.mounts", |setting| {
        let mount = mount(setting)?;
        match mounts.iter().find(|other| other.name == mount.name) {
            None => mounts.push(mount),
            Some(other) if other.source != mount.source => {
                return Err(setting.error(format!(
                    "names both {} and {}, which would each be <workdir>/{}; mount a link with another name to one of them",
                    other.source.display(),
                    mount.source.display(),
                    mount.name
                )));
            }
            Some(other) if other.writable != mount.writable => {
                return Err(setting.error(format!("names {} with and without `:ro`; keep one", mount.source.display())));
            }
            Some(_) => {}
        }
        Ok(())
    })?;
    Ok(mounts)
}

/// `PATH`, `PATH:ro` or `PATH:rw`.
fn mount(setting: &Setting) -> Result<MountConfig> {
    let text = setting.field.text()?;
    let (text, writable) = match text.rsplit_once(':') {
        Some((path, mode)) if mode.eq_ignore_ascii_case("ro") => (path, false),
        Some((path, mode)) if mode.eq_ignore_ascii_case("rw") => (path, true),
        _ => (text, true),
    };
    let path = setting.path_from(text)?;
    if !path.exists() && path.to_string_lossy().contains(':') {
        return Err(setting.error(format!(
            "names {}, which does not exist; write PATH or PATH:ro, and it appears under its own name in the workdir",
            path.display()
        )));
    }
    let source = setting.real_folder(&path)?;
    let Some(name) = path.file_name().and_then(|name| name.to_str()) else {
        return Err(
            setting.error(format!("names {}, which has no name to appear under; name a folder in it", path.display()))
        );
    };
    if RESERVED_MOUNT_NAMES.contains(&name) {
        return Err(setting.error(format!(
            "names {}, but <workdir>/{name} is napbox's own; mount a link with another name, or give skills with --skills",
            path.display()
        )));
    }
    Ok(MountConfig { source, name: name.to_owned(), as_named: path, writable })
}

pub fn without_repeats(paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.into_iter().collect::<indexmap::IndexSet<_>>().into_iter().collect()
}
