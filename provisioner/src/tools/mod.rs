//! The built-in tools.

mod arguments;
mod bash;
mod command_result;
mod files;
mod job;
mod output;
mod search;
mod skill;
mod status;

use anyhow::Result;
use async_trait::async_trait;
use serde_json::Value;

pub use arguments::Arguments;
pub use output::ToolOutput;

use crate::Workspace;
use crate::progress::Progress;

/// The `core` toolset, in the order in which it is listed.
pub static CORE: &[&dyn Tool] = &[
    &skill::Skill,
    &bash::Bash,
    &job::Job,
    &files::Read,
    &files::Write,
    &files::Edit,
    &search::Glob,
    &search::Grep,
    &status::Status,
];

#[async_trait]
pub trait Tool: Sync {
    fn name(&self) -> &'static str;

    /// Its entry in `tools/list`, less the name; `None` where it is not offered. This must not wake the sandbox.
    async fn describe(&self, workspace: &Workspace) -> Option<Value>;

    /// Dropping the future cancels the call.
    async fn call(&self, workspace: &Workspace, arguments: Arguments, progress: &Progress) -> Result<ToolOutput>;
}
