//! The Code Workbench: projects that outlive workspaces, their dependencies, and tools made from them.
//!
//! A project is a folder in the operator's `projects_dir`, and runs in a [`fence`] on this host. What runs there can
//! write anything into the project, so the host reaches its files through [`folder`] alone, and keeps all that it
//! relies on (receipts, runs, published tools) in the state directory.

mod artifacts;
mod batch;
mod deps;
mod fence;
mod files;
mod folder;
mod foundry;
mod history;
mod names;
mod objects;
mod posture;
mod process;
mod project;
mod quota;
mod record;
mod refusal;
mod run;
mod tools;
mod transfer;
mod turn;
mod workbench;

use std::path::PathBuf;

use anyhow::Result;
use napbox_workspace::{Owner, Workspace};

use artifacts::Patterns;
use batch::Batch;
use deps::{Ecosystem, LockMode, Receipt, Wanted};
use fence::Fence;
use folder::Folder;
pub use foundry::approval::{approve_tool, pending_tools};
use names::{InnerPath, ProjectName, RunId, ToolName};
use posture::NetworkName;
use project::Project;
pub use tools::EXTENSION;
use workbench::Workbench;

/// The host folder of one of `owner`'s projects. A run can plant symlinks in it.
pub async fn project_folder(workspace: &Workspace, owner: Owner, name: &str) -> Result<PathBuf> {
    Ok(workbench::Workbench::of(workspace, owner).await?.project(&name.parse()?)?.path)
}
