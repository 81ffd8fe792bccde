//! Workspaces: what wakes one and what it is given first, and its files, skills, servers and tools.
//!
//! It knows no edge, no SQL and no toolset but its own. Others register an [`Extension`].

mod context;
mod deliveries;
mod events;
mod export;
mod files;
mod gate;
mod hints;
mod host;
mod host_files;
mod lifecycle;
mod masking;
pub mod mcp;
mod metrics;
mod mirror;
mod offload;
mod pool;
mod preview;
mod protected;
mod remote;
mod roster;
mod servers;
mod settings;
mod site;
mod skills;
pub mod spares;
pub mod tokens;
pub mod tool;
pub mod tools;
mod workspace;

pub use context::{CallContext, Owner, Reader, Rights, WakePolicy};
pub use events::EventKind;
pub use export::DocumentFilter;
pub use hints::toolchain;
pub use host_files::{Download, FileContent, FileInfo, FileKind, FileList, FileQuery};
pub use mcp::library::{ToolDefinition, ToolResult};
pub use preview::Preview;
pub use servers::{Account, ServerReport};
pub use settings::{CurrentSettings, WorkspaceSettings};
pub use workspace::{
    Call, Extension, Provisioner, Pruned, Tool, Workspace, WorkspaceFilter, WorkspacePage, WorkspaceStatus,
    WorkspaceSummary,
};
