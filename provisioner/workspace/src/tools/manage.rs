//! The tools with which an agent changes its own workspace.

use anyhow::{Result, bail};
use napbox_skills::AddedSkill;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::unless_blank;
use crate::tool::{listed_schema, merge_schemas};
use crate::{Arguments, Call, ToolOutput};

/// How many warnings of one skill the text shows.
const MAX_WARNINGS: usize = 5;

/// Add a skill to this workspace, or replace the one of that name and any edits to it. Give `path` or `content`.
#[derive(Deserialize, JsonSchema)]
pub struct AddSkill {
    /// In the workdir, a mount or the project: a folder with a SKILL.md, or a zip, .skill, tar or tar.gz of skills
    #[schemars(extend("aliases" = ["source", "file_path"]))]
    path: Option<String>,
    /// A whole SKILL.md, with `name` and `description` in its front matter
    #[schemars(extend("aliases" = ["text"]))]
    content: Option<String>,
}

pub async fn add_skill(call: Call, AddSkill { path, content }: AddSkill) -> Result<ToolOutput> {
    let mut added = match (unless_blank(path), unless_blank(content)) {
        (Some(path), None) => call.workspace.skills.add_from_sandbox(&path).await?,
        (None, Some(content)) => call.workspace.skills.add_text(content).await?,
        _ => bail!("add_skill needs either `path`, a folder or an archive, or `content`, the text of a SKILL.md"),
    };
    added.iter_mut().for_each(|skill| skill.warnings.truncate(MAX_WARNINGS));
    let line = |AddedSkill { name, path, changed, warnings, .. }: &AddedSkill| {
        let outcome = if *changed { "Added" } else { "Already added:" };
        let warnings: String = warnings.iter().map(|warning| format!("\nNote: {warning}")).collect();
        format!("{outcome} {name}, in {path}.{warnings}")
    };
    let text = added.iter().map(line).collect::<Vec<_>>().join("\n");
    Ok(ToolOutput::text(text).with_structured(json!({ "skills": added })))
}

/// Remove a skill from this workspace, with its folder and any edits to it.
#[derive(Deserialize, JsonSchema)]
pub struct RemoveSkill {
    #[schemars(extend("aliases" = ["skill"]))]
    name: String,
}

pub async fn remove_skill(call: Call, RemoveSkill { name }: RemoveSkill) -> Result<ToolOutput> {
    let removed = call.workspace.skills.remove(&name).await?;
    let text = if removed { "Removed it." } else { "There is no skill of that name, so nothing was removed." };
    Ok(ToolOutput::text(text).with_structured(json!({ "removed": removed })))
}

/// Add an MCP server that runs in the sandbox, or replace one. It is kept with the workspace and starts on first use;
/// mcp_tools then lists its tools. No shell reads the command.
#[derive(Deserialize, JsonSchema)]
struct AddMcp {
    /// Its tools appear as NAME__TOOL
    #[schemars(extend("aliases" = ["server"]))]
    name: String,
    // Models also write the entry as one object, as it stands in a file.
    #[serde(default)]
    #[schemars(extend("hidden" = true, "aliases" = ["entry"]))]
    config: Map<String, Value>,
}

/// The remaining arguments form the server's entry, which is parsed like an entry in a configuration file.
pub fn add_mcp_schema() -> Value {
    let entry = json!({
        "command": { "type": "string", "description": "A program in the sandbox that speaks MCP on stdio" },
        "args": { "type": "array", "items": { "type": "string" } },
        "env": { "type": "object", "additionalProperties": { "type": "string" } },
        "cwd": { "type": "string" },
        "url": { "type": "string", "description": "Where the command listens, if it speaks HTTP instead" },
    });
    merge_schemas(listed_schema::<AddMcp>(), &[json!({ "properties": entry })])
}

pub async fn add_mcp(call: Call, mut arguments: Arguments) -> Result<ToolOutput> {
    let AddMcp { name, mut config } = arguments.take()?;
    config.extend(arguments.into_rest());
    call.workspace.servers.add(&call.context, &name, &config.into()).await?;
    Ok(ToolOutput::text(format!(
        "Added the MCP server `{name}`. It has not been started: call mcp_tools with `server` to see its tools."
    )))
}

/// Remove one of the sandbox's MCP servers from this workspace, and end its processes.
#[derive(Deserialize, JsonSchema)]
pub struct RemoveMcp {
    #[schemars(extend("aliases" = ["server"]))]
    name: String,
}

pub async fn remove_mcp(call: Call, RemoveMcp { name }: RemoveMcp) -> Result<ToolOutput> {
    Ok(ToolOutput::text(if call.workspace.servers.remove(&call.context, &name).await? {
        format!("Removed the MCP server `{name}`.")
    } else {
        format!("There is no MCP server `{name}`, so nothing was removed. workspace_status lists the servers.")
    }))
}

/// End all processes, drop offloads and every change to skills and MCP servers, and bring the configured ones back.
/// Other files stay.
#[derive(Deserialize, JsonSchema)]
pub struct Reset {}

pub async fn reset(call: Call, Reset {}: Reset) -> Result<ToolOutput> {
    call.workspace.reset(&call.context).await?;
    Ok(ToolOutput::text("The workspace has its configured skills and servers again. Other files were kept."))
}
