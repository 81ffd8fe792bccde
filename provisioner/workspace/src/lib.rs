//! Workspaces: waking and setting up their sandboxes, and their files, skills, servers and tools.
//!
//! This crate has no transport, no SQL and only the built-in toolsets. Other toolsets register an [`Extension`].

mod access;
mod checkpoints;
mod collector;
mod command;
mod context;
mod coverage;
mod deliveries;
mod events;
mod export;
mod files;
mod gate;
mod hints;
pub mod history;
mod host;
mod host_files;
mod introduction;
mod lifecycle;
pub mod links;
mod live_config;
mod masking;
pub mod mcp;
mod meter;
mod metrics;
mod mirror;
mod offload;
mod pool;
mod prepared;
mod preview;
mod protected;
mod remote;
mod seen_files;
mod server_set;
mod servers;
mod settings;
mod site;
mod skills;
mod spares;
mod steps;
pub mod tokens;
pub mod tool;
pub mod tools;
pub mod unassigned;
mod workspace;

use checkpoints::Checkpoints;
pub use checkpoints::{CallRecord, FileChanges};
use collector::Collector;
pub use command::{Command, Exit};
pub use context::{CallContext, Owner, Reader, Rights, WakePolicy};
use deliveries::Deliveries;
use events::EventGuard;
pub use events::EventKind;
pub use export::DocumentFilter;
use files::Files;
use hints::Hints;
pub use hints::toolchain;
use history::History;
pub use history::{Checkpoint, CheckpointKind, CheckpointList, Diff, FileChange, Reversal};
use host::Host;
pub use host_files::{Download, FileContent, FileInfo, FileKind, FileList, FileQuery};
use host_files::{HostFiles, Offloads, WorkspacePath};
use lifecycle::Lifecycle;
use live_config::LiveConfig;
pub use mcp::McpServer;
pub use mcp::library::{ToolDefinition, ToolResult};
use meter::Meter;
use mirror::Mirror;
use pool::Pool;
use prepared::Environments;
pub use preview::Preview;
use protected::ProtectedFiles;
use remote::Remote;
use server_set::ServerSet;
pub use servers::{Account, ServerReport};
pub use settings::{CurrentSettings, WorkspaceSettings};
use site::{Placement, Site};
use spares::Spares;
pub use tool::{Arguments, Effect, Parameters, ToolOutput};
pub use workspace::{
    Call, ExecEvent, Extension, ForkOptions, Provisioner, Pruned, Tool, Usage, UsageFilter, UsageReport, Workspace,
    WorkspaceFilter, WorkspacePage, WorkspaceStatus, WorkspaceSummary, WorkspaceUsage,
};
