//! An MCP workspace whose sandbox sleeps until it is needed.
//!
//! A [`Provisioner`] is made from a [`Config`] and hands out [`Workspace`]s. Neither starts anything: the first
//! operation that needs a sandbox does.

// Some settings and helpers serve only the backends that need Linux.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod archive;
mod audit;
mod backend;
mod blocking;
mod cli;
mod clock;
mod companion;
mod config;
mod disk;
mod error;
mod files;
mod hints;
mod http;
mod http_client;
mod mcp;
mod mirror;
mod network;
mod offload;
mod open_files;
mod progress;
mod protection;
mod provisioner;
mod requests;
mod sandbox;
mod secret;
mod servers;
mod skills;
mod store;
mod text;
mod tls;
mod tools;
mod transfer;
mod workbench;
mod workspace;

#[doc(hidden)]
pub use cli::main as run_command_line;
pub use config::Config;
pub use error::{Error, ErrorKind};
pub use files::{Download, FileContent, FileInfo, FileKind, FileList, FileQuery};
pub use mcp::library::{ToolDefinition, ToolResult};
pub use napbox_shared::names::{InvalidName, WorkspaceId};
pub use provisioner::{Provisioner, Pruned, WorkspaceFilter, WorkspacePage, WorkspaceSummary};
pub use requests::{Request, RequestKind};
pub use servers::ServerReport;
pub use skills::{AddedSkill, SkillInfo};
pub use workspace::Workspace;
pub use workspace::preview::Preview;
pub use workspace::settings::{CurrentSettings, WorkspaceSettings};
pub use workspace::status::{WorkspaceState, WorkspaceStatus};
