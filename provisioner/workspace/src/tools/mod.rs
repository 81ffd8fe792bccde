//! The toolsets `core`, `python` and `manage`.

mod bash;
mod command_result;
mod files;
mod history;
mod images;
mod job;
mod manage;
mod python;
mod read;
mod search;
mod skill;

use std::sync::LazyLock;

use anyhow::Result;
use napbox_config::{Config, Toolset};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::tool::Effect::{Changes, Reads, Replaces, RunsCode};
use crate::{Call, Extension, Tool, ToolOutput};

pub static CORE: BuiltIn = BuiltIn(
    |config| config.toolsets.contains(&Toolset::Core),
    LazyLock::new(|| {
        vec![
            Tool::new("skill", Reads, skill::skill).described_by(skill::describe),
            Tool::new("bash", RunsCode, bash::bash)
                .described_by(bash::describe)
                .with_output_schema(command_result::schema),
            Tool::new("job", RunsCode, job::job).with_output_schema(job::output_schema),
            Tool::new("read", Reads, read::read),
            Tool::new("write", Replaces, files::write).with_output_schema(files::output_schema),
            Tool::new("edit", Changes, files::edit).with_output_schema(files::output_schema),
            Tool::new("glob", Reads, search::glob),
            Tool::new("grep", Reads, search::grep),
            Tool::new("workspace_status", Reads, status),
        ]
    }),
);

/// The part of `core` that needs the history.
pub static HISTORY: BuiltIn = BuiltIn(
    |config| config.toolsets.contains(&Toolset::Core) && config.history.is_enabled,
    LazyLock::new(|| vec![Tool::new("history", Changes, history::history)]),
);

pub static PYTHON: BuiltIn = BuiltIn(
    |config| config.toolsets.contains(&Toolset::Python),
    LazyLock::new(|| {
        vec![
            Tool::new("python", RunsCode, python::python)
                .described_by(python::describe)
                .with_output_schema(python::schema),
        ]
    }),
);

pub static MANAGE: BuiltIn = BuiltIn(
    |config| config.toolsets.contains(&Toolset::Manage),
    LazyLock::new(|| {
        vec![
            Tool::new("add_skill", Replaces, manage::add_skill),
            Tool::new("remove_skill", Replaces, manage::remove_skill),
            Tool::with_own_parsing("add_mcp", Replaces, |_| manage::add_mcp_schema(), manage::add_mcp),
            Tool::new("remove_mcp", Replaces, manage::remove_mcp),
            Tool::new("workspace_reset", Replaces, manage::reset),
        ]
    }),
);

pub struct BuiltIn(fn(&Config) -> bool, LazyLock<Vec<Tool>>);

impl Extension for BuiltIn {
    fn tools(&self) -> &[Tool] {
        &self.1
    }

    fn is_on(&self, config: &Config) -> bool {
        self.0(config)
    }
}

/// Show whether the sandbox is asleep or awake, its backend and workdir, what it enforces, and the skills and MCP
/// servers in it. Does not wake it.
#[derive(Deserialize, JsonSchema)]
struct Status {}

async fn status(call: Call, Status {}: Status) -> Result<ToolOutput> {
    Ok(ToolOutput::json(json!(call.workspace.status().await)))
}

/// Models send blank strings for arguments that they mean to omit.
fn unless_blank(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.trim().is_empty())
}
