//! The `bash` tool.

use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use napbox_shared::protocol::Request;
use napbox_shared::protocol::exec::{Report, Shell};
use serde_json::{Value, json};

use super::{Arguments, Tool, ToolOutput, command_result};
use crate::Workspace;
use crate::progress::Progress;

pub struct Bash;

#[async_trait]
impl Tool for Bash {
    fn name(&self) -> &'static str {
        "bash"
    }

    async fn describe(&self, workspace: &Workspace) -> Option<Value> {
        let job_after = humantime::format_duration(job_after(workspace));
        Some(json!({
            "description": format!(
                "Run a shell command in the sandbox. Each call is a new shell: `cd` and variables do \
                 not carry over, while files and background processes do. Without `timeout_ms`, a \
                 command that is still running after {job_after} goes on as a job (see `job`). Long \
                 output shows its start and end, and is kept in a file."
            ),
            "inputSchema": {
                "type": "object",
                "properties": {
                    "command": { "type": "string" },
                    "timeout_ms": { "type": "integer", "minimum": 0, "description": "Kill it, and all it started, after this long" },
                    "cwd": { "type": "string", "description": "The folder to start in" },
                    "stdin": { "type": "string", "description": "Its whole standard input; default: none" },
                    "background": { "type": "boolean", "description": "Return at once with a job id" },
                },
                "required": ["command"],
            },
            "outputSchema": command_result::schema(),
            "annotations": { "readOnlyHint": false, "destructiveHint": true, "idempotentHint": false, "openWorldHint": true },
        }))
    }

    async fn call(&self, workspace: &Workspace, mut arguments: Arguments, progress: &Progress) -> Result<ToolOutput> {
        let command = arguments.required_text(&["command", "cmd"])?;
        let timeout = arguments.count(&["timeout_ms", "timeout"])?;
        let cwd = arguments.text(&["cwd", "workdir"])?;
        let stdin = arguments.text(&["stdin"])?;
        let background = arguments.flag(&["background", "run_in_background"])?.unwrap_or(false);
        arguments.finish()?;
        ensure!(!command.trim().is_empty(), "bash: `command` is empty; give the command to run");

        let mentions = [Some(command.as_str()), cwd.as_deref(), stdin.as_deref()];
        let mentions: Vec<&str> = mentions.into_iter().flatten().collect();
        let sandbox = workspace.wake_for(self.name(), &mentions, progress).await?;
        let timeout = timeout.filter(|timeout| *timeout > 0).map(Duration::from_millis);
        let (job_after, env) = (job_after(workspace), workspace.command_env()?);
        let request = Request::Shell(Shell { command, cwd, env, stdin, timeout, background, job_after });
        let report: Report = progress.during("Running the command", sandbox.ask(&request)).await?;
        Ok(command_result::render(workspace, &report))
    }
}

/// How long a call may keep its client waiting unless the model asks for more.
pub fn job_after(workspace: &Workspace) -> Duration {
    workspace.provisioner().config().workspace.job_after
}
