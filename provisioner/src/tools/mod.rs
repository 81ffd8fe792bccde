//! The built-in tools.

mod arguments;
mod bash;
mod command_result;
mod files;
mod job;
mod output;
mod reset;
mod search;
mod servers;
mod skill;
mod skill_changes;
mod status;

use anyhow::Result;
use async_trait::async_trait;
use serde_json::Value;

pub use arguments::Arguments;
pub use output::ToolOutput;

use crate::config::Toolset;
use crate::progress::Progress;
use crate::{Config, Workspace};

/// The `core` toolset, in the order in which it is listed.
static CORE: &[&dyn Tool] = &[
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

/// The `manage` toolset, with which an agent changes its own workspace.
static MANAGE: &[&dyn Tool] =
    &[&skill_changes::AddSkill, &skill_changes::RemoveSkill, &servers::AddMcp, &servers::RemoveMcp, &reset::Reset];

static TOOLSETS: &[(Toolset, &[&dyn Tool])] =
    &[(Toolset::Core, CORE), (Toolset::Manage, MANAGE), (Toolset::Companion, crate::companion::TOOLS)];

/// The tools of the toolsets that are switched on.
pub fn enabled(config: &Config) -> Vec<&'static dyn Tool> {
    let switched_on = TOOLSETS.iter().filter(|(toolset, _)| config.toolsets.contains(toolset));
    switched_on.flat_map(|(_, tools)| *tools).copied().collect()
}

/// The name of every tool of every toolset.
pub fn names() -> impl Iterator<Item = &'static str> {
    TOOLSETS.iter().flat_map(|(_, tools)| *tools).map(|tool| tool.name())
}

#[async_trait]
pub trait Tool: Sync {
    fn name(&self) -> &'static str;

    /// Its entry in `tools/list`, less the name; `None` where it is not offered. This must not wake the sandbox.
    async fn describe(&self, workspace: &Workspace) -> Option<Value>;

    /// Dropping the future cancels the call.
    async fn call(&self, workspace: &Workspace, arguments: Arguments, progress: &Progress) -> Result<ToolOutput>;
}
