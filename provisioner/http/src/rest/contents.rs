//! What an app puts in its prompt: instructions, tools, skills and MCP servers.

use anyhow::Context;
use napbox_base::Error;
use napbox_base::archive::MAX_ARCHIVE_BYTES;
use napbox_mcp_config::refuse_unknown_keys;
use napbox_skills::{AddedSkill, SkillInfo};
use napbox_workspace::{McpServer, ServerReport, ServerTool, ToolDefinition};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::input::Json;
use super::output::{Removal, Reply, reply};
use super::route::Call;
use crate::Failure;
use crate::body::Body;

/// The text for the model's system prompt.
#[derive(Serialize, JsonSchema)]
pub struct Instructions {
    instructions: String,
}

pub async fn get_instructions(call: Call, (): ()) -> Reply<Instructions> {
    reply(Instructions { instructions: McpServer::for_program(&call.workspace()).get_instructions().await? })
}

/// The built-in tools and those of the workspace's servers.
#[derive(Serialize, JsonSchema)]
pub struct Tools {
    tools: Vec<ToolDefinition>,
}

pub async fn list_tools(call: Call, (): ()) -> Reply<Tools> {
    reply(Tools { tools: McpServer::for_program(&call.workspace()).list_tools().await? })
}

/// All the workspace's skills.
#[derive(Serialize, JsonSchema)]
pub struct Skills {
    skills: Vec<SkillInfo>,
}

pub async fn list_skills(call: Call, (): ()) -> Reply<Skills> {
    reply(Skills { skills: call.workspace().skills.list_as(call.context.wake).await? })
}

/// The skills that the archive held.
#[derive(Serialize, JsonSchema)]
pub struct AddedSkills {
    skills: Vec<AddedSkill>,
}

pub async fn add_skills(call: Call, archive: Body) -> Reply<AddedSkills> {
    let workspace = call.receiving_workspace().await?;
    let archive = archive.into_file(&workspace, MAX_ARCHIVE_BYTES).await;
    let (archive, _room) = archive.context("cannot add the archive").map_err(Error::from)?;
    reply(AddedSkills { skills: workspace.skills.add_archive_file(archive.into_std().await).await? })
}

pub async fn remove_skill(call: Call, (): ()) -> Reply<Removal> {
    reply(Removal { removed: call.workspace().skills.remove(call.parameter("name")).await? })
}

/// All the workspace's MCP servers.
#[derive(Serialize, JsonSchema)]
pub struct Servers {
    mcps: Vec<ServerReport>,
}

pub async fn list_mcps(call: Call, (): ()) -> Reply<Servers> {
    reply(Servers { mcps: call.workspace().servers.list().await? })
}

/// The tools of one MCP server that its filters let through.
#[derive(Serialize, JsonSchema)]
pub struct ServerTools {
    tools: Vec<ServerTool>,
}

pub async fn list_mcp_tools(call: Call, (): ()) -> Reply<ServerTools> {
    reply(ServerTools { tools: McpServer::for_program(&call.workspace()).list_tools_of(call.parameter("name")).await? })
}

/// One entry of an `mcpServers` object. A key that napbox does not know is refused. With a workspace's token it must
/// be for a server in the sandbox.
#[derive(Deserialize, JsonSchema)]
#[schemars(example = serde_json::json!({ "command": "mcp-server-time", "args": [] }))]
pub struct ServerEntry(Map<String, Value>);

pub async fn add_mcp(call: Call, Json(entry): Json<ServerEntry>) -> Reply<Servers> {
    let name = call.parameter("name");
    let entry = Value::from(entry.0);
    // A whole file sent instead of one entry gets a more specific error from `add`.
    if entry.get("mcpServers").is_none() {
        refuse_unknown_keys(name, &entry.to_string())
            .map_err(|fault| Failure::invalid(format!("cannot add the MCP server: {fault}")))?;
    }
    call.workspace().servers.add(&call.context, name, &entry).await?;
    list_mcps(call, ()).await
}

pub async fn remove_mcp(call: Call, (): ()) -> Reply<Removal> {
    reply(Removal { removed: call.workspace().servers.remove(&call.context, call.parameter("name")).await? })
}
