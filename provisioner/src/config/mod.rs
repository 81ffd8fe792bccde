//! The checked configuration: paths are absolute and every default is filled in.

mod audit_log;
mod companion;
mod containers;
mod defaults;
mod hosted;
mod http;
mod keys;
mod known_keys;
mod lifecycle;
mod load;
mod mounts;
mod network;
mod protected;
mod resolve;
mod runtime;
mod sandbox;
mod schema;
mod servers;
mod setting;
mod sources;
mod trust;
mod workbench;
mod workspace;

use std::path::PathBuf;

use napbox_mcp_config::ServerEntry;

pub use companion::CompanionConfig;
pub use containers::{ContainerConfig, DockerStorage, user_numbers};
pub use defaults::{settings_folder, workspace_id_of};
pub use hosted::{DaytonaConfig, E2bConfig, OpenSandboxConfig, VendorConfig};
pub use http::HttpConfig;
pub use keys::KEYS;
pub use lifecycle::{PoolConfig, SetupConfig, SetupNetwork};
pub use load::{Overridden, is_json};
pub use runtime::Runtime;
pub use sandbox::{BackendKind, Network, SandboxConfig};
pub use schema::json_schema;
pub use servers::{command_line, how_to_approve};
pub use sources::Flags;
pub use trust::{Power, Record};
pub use workbench::WorkbenchConfig;
pub use workspace::WorkspaceConfig;

/// Everything that the operator can set.
#[derive(Clone)]
pub struct Config {
    pub(crate) state_dir: PathBuf,
    pub(crate) audit_log: Option<PathBuf>,
    pub(crate) toolsets: Vec<Toolset>,
    pub(crate) workspace: WorkspaceConfig,
    pub(crate) skills: SkillsConfig,
    pub(crate) sandbox: SandboxConfig,
    pub(crate) setup: SetupConfig,
    pub(crate) pool: PoolConfig,
    pub(crate) http: HttpConfig,
    pub(crate) workbench: Option<WorkbenchConfig>,
    pub(crate) companion: CompanionConfig,
    pub(crate) servers: Vec<ServerEntry>,
    /// The flags with which a command in the user's own shell finds the same servers and the same state.
    pub(crate) server_flags: Vec<String>,
    /// The files that the host runs or obeys for this configuration. A sandbox must not change them.
    pub(crate) programs: Vec<PathBuf>,
    /// The file that this was read from.
    pub(crate) file: Option<PathBuf>,
    pub(crate) trust: trust::Trust,
}

/// A group of built-in tools.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Toolset {
    Core,
    Manage,
    Workbench,
    Companion,
}

#[derive(Clone)]
pub struct SkillsConfig {
    /// Each is a skill, a folder of skills or an archive. An earlier one wins a clash of names.
    pub paths: Vec<PathBuf>,
    pub materialize: Materialize,
}

/// Which skills a sandbox receives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Materialize {
    OnDemand,
    All,
}
