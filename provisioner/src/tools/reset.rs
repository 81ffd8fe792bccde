//! `workspace_reset`, with an agent's rights.

use anyhow::Result;
use async_trait::async_trait;
use serde_json::{Value, json};

use super::{Arguments, Tool, ToolOutput};
use crate::Workspace;
use crate::progress::Progress;
use crate::servers::Rights;

pub struct Reset;

#[async_trait]
impl Tool for Reset {
    fn name(&self) -> &'static str {
        "workspace_reset"
    }

    async fn describe(&self, _: &Workspace) -> Option<Value> {
        Some(json!({
            "description": "End all processes, drop offloads and every change to skills and MCP servers, and bring the \
                            configured ones back. Other files stay.",
            "inputSchema": { "type": "object", "properties": {} },
            "annotations": { "readOnlyHint": false, "destructiveHint": true, "idempotentHint": true, "openWorldHint": false },
        }))
    }

    async fn call(&self, workspace: &Workspace, arguments: Arguments, _: &Progress) -> Result<ToolOutput> {
        arguments.finish()?;
        workspace.reset_as(Rights::Agent).await?;
        Ok(ToolOutput::text("The workspace has its configured skills and servers again. Other files were kept."))
    }
}
