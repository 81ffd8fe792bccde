//! The `bash` tool.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::BoxFuture;
use napbox_shared::protocol::{Report, Request, Shell};
use schemars::JsonSchema;
use serde::Deserialize;

use super::command_result;
use crate::{Call, Hints, ToolOutput, Workspace};

#[derive(Deserialize, JsonSchema)]
pub struct Bash {
    #[schemars(extend("aliases" = ["cmd"]))]
    command: String,
    /// Kill it, and all it started, after this long
    #[schemars(extend("aliases" = ["timeout"]))]
    timeout_ms: Option<u64>,
    /// The folder to start in
    #[schemars(extend("aliases" = ["workdir"]))]
    cwd: Option<String>,
    /// Its whole standard input; default: none
    stdin: Option<String>,
    /// Return at once with a job id
    #[serde(default)]
    #[schemars(extend("aliases" = ["run_in_background"]))]
    background: bool,
}

pub fn describe(workspace: &Workspace) -> BoxFuture<'_, String> {
    let job_after = humantime::format_duration(workspace.config().workspace.job_after);
    Box::pin(std::future::ready(format!(
        "Run a shell command in the sandbox. Each call is a new shell: `cd` and variables do not carry over, while \
         files and background processes do. Without `timeout_ms`, a command that is still running after {job_after} \
         goes on as a job (see `job`). Long output shows its start and end, and is kept in a file."
    )))
}

pub async fn bash(call: Call, Bash { command, timeout_ms, cwd, stdin, background }: Bash) -> Result<ToolOutput> {
    ensure!(!command.trim().is_empty(), "bash: `command` is empty; give the command to run");
    let mentions: Vec<&str> =
        [Some(command.as_str()), cwd.as_deref(), stdin.as_deref()].into_iter().flatten().collect();
    let sandbox = call.wake(&mentions).await?;
    let timeout = timeout_ms.filter(|timeout| *timeout > 0).map(Duration::from_millis);
    let job_after = call.workspace.config().workspace.job_after;
    let env = call.workspace.store().settings().await?.env.clone();
    let request = Request::Shell(Shell { command, cwd, env, stdin, timeout, background, job_after });
    let report: Report = call.during("Running the command", sandbox.ask(&request)).await?;
    Ok(command_result::render(&Hints::of(&call.workspace.lifecycle).await, &report))
}
