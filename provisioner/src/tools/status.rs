//! The `workspace_status` tool.

use anyhow::Result;
use async_trait::async_trait;
use serde_json::{Value, json};

use super::{Arguments, Tool, ToolOutput};
use crate::Workspace;
use crate::progress::Progress;

pub struct Status;

#[async_trait]
impl Tool for Status {
    fn name(&self) -> &'static str {
        "workspace_status"
    }

    async fn describe(&self, _: &Workspace) -> Option<Value> {
        Some(json!({
            "description": "Show whether the sandbox is asleep or awake, its backend and workdir, what it enforces, \
                            and the skills and MCP servers in it. Does not wake it.",
            "inputSchema": { "type": "object", "properties": {} },
            "annotations": { "readOnlyHint": true, "openWorldHint": false },
        }))
    }

    async fn call(&self, workspace: &Workspace, arguments: Arguments, _: &Progress) -> Result<ToolOutput> {
        arguments.finish()?;
        let status = json!(workspace.status().await);
        Ok(ToolOutput::text(status.to_string()).with_structured(status))
    }
}
