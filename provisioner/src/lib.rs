//! An MCP workspace whose sandbox sleeps until it is needed.
//!
//! A [`Provisioner`] is made from a [`Config`] and hands out [`Workspace`]s. Neither starts anything: the first
//! operation that needs a sandbox does.

#![warn(missing_docs)]

mod cli;
mod config;
mod provisioner;
mod workspace;

#[doc(hidden)]
pub use cli::main as run_command_line;
pub use config::Config;
pub use napbox_base::{Error, ErrorKind};
pub use napbox_config::{Applies, Request, RequestKind};
pub use napbox_http::Link;
pub use napbox_sandbox::WorkspaceState;
pub use napbox_sandbox::backend::{Enforcer, Limit};
pub use napbox_shared::{InvalidName, WorkspaceId};
pub use napbox_skills::{AddedSkill, SkillInfo};
pub use napbox_workspace::links::LinkTarget;
pub use napbox_workspace::{
    Checkpoint, CheckpointKind, CheckpointList, Command, CurrentSettings, Diff, Download, Exit, FileChange,
    FileContent, FileInfo, FileKind, FileList, FileQuery, ForkOptions, Preview, Pruned, Reversal, ServerReport,
    ToolDefinition, ToolResult, Usage, UsageFilter, UsageReport, WorkspaceFilter, WorkspacePage, WorkspaceSettings,
    WorkspaceStatus, WorkspaceSummary, WorkspaceUsage,
};
pub use provisioner::Provisioner;
pub use workspace::Workspace;

/// Every toolset, in the order in which its tools are listed.
static EXTENSIONS: &[&dyn napbox_workspace::Extension] = &[
    &napbox_workspace::tools::CORE,
    &napbox_workspace::tools::HISTORY,
    &napbox_workspace::tools::PYTHON,
    &napbox_workspace::tools::MANAGE,
    napbox_companion::EXTENSION,
    napbox_workbench::EXTENSION,
];
