//! `add_mcp` and `remove_mcp`, with an agent's rights.

use anyhow::Result;
use async_trait::async_trait;
use serde_json::{Value, json};

use super::{Arguments, Tool, ToolOutput};
use crate::Workspace;
use crate::progress::Progress;
use crate::servers::Rights;

pub struct AddMcp;

#[async_trait]
impl Tool for AddMcp {
    fn name(&self) -> &'static str {
        "add_mcp"
    }

    async fn describe(&self, _: &Workspace) -> Option<Value> {
        Some(json!({
            "description": "Add an MCP server that runs in the sandbox, or replace one. It is kept with the workspace \
                            and starts on first use; mcp_tools then lists its tools. No shell reads the command.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "name": { "type": "string", "description": "Its tools appear as NAME__TOOL" },
                    "command": { "type": "string", "description": "A program in the sandbox that speaks MCP on stdio" },
                    "args": { "type": "array", "items": { "type": "string" } },
                    "env": { "type": "object", "additionalProperties": { "type": "string" } },
                    "cwd": { "type": "string" },
                    "url": { "type": "string", "description": "Where the command listens, if it speaks HTTP instead" },
                },
                "required": ["name"],
            },
            "annotations": { "readOnlyHint": false, "destructiveHint": true, "idempotentHint": true, "openWorldHint": false },
        }))
    }

    async fn call(&self, workspace: &Workspace, mut arguments: Arguments, _: &Progress) -> Result<ToolOutput> {
        let name = arguments.required_text(&["name", "server"])?;
        // Models also write the entry as one object, as it stands in a file.
        let mut entry = arguments.object(&["config", "entry"])?.unwrap_or_default();
        entry.extend(arguments.into_rest());
        workspace.add_mcp_as(Rights::Agent, &name, entry.into()).await?;
        Ok(ToolOutput::text(format!(
            "Added the MCP server `{name}`. It has not been started: call mcp_tools with `server` to see its tools."
        )))
    }
}

pub struct RemoveMcp;

#[async_trait]
impl Tool for RemoveMcp {
    fn name(&self) -> &'static str {
        "remove_mcp"
    }

    async fn describe(&self, _: &Workspace) -> Option<Value> {
        Some(json!({
            "description": "Remove one of the sandbox's MCP servers from this workspace, and end its processes.",
            "inputSchema": { "type": "object", "properties": { "name": { "type": "string" } }, "required": ["name"] },
            "annotations": { "readOnlyHint": false, "destructiveHint": true, "idempotentHint": true, "openWorldHint": false },
        }))
    }

    async fn call(&self, workspace: &Workspace, mut arguments: Arguments, _: &Progress) -> Result<ToolOutput> {
        let name = arguments.required_text(&["name", "server"])?;
        arguments.finish()?;
        Ok(ToolOutput::text(if workspace.remove_mcp_as(Rights::Agent, &name).await? {
            format!("Removed the MCP server `{name}`.")
        } else {
            format!("There is no MCP server `{name}`, so nothing was removed. workspace_status lists the servers.")
        }))
    }
}
