//! The `bash` tool.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::future::BoxFuture;
use napbox_sandbox::Awake;
use napbox_shared::protocol::{CommandState, Report, Request, Shell, ShellUpdate};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::command_result;
use crate::{Call, CallContext, ToolOutput, Workspace};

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
    /// More variables, for this command alone
    #[serde(default)]
    #[schemars(extend("additionalProperties" = { "type": "string" }))]
    env: Map<String, Value>,
    /// Run it on a terminal, as a REPL or a prompt needs. Returns the screen once it pauses; type with `job`
    #[serde(default)]
    #[schemars(extend("aliases" = ["pty"]))]
    tty: bool,
}

pub fn describe<'w>(workspace: &'w Workspace, _: &CallContext) -> BoxFuture<'w, String> {
    let job_after = humantime::format_duration(workspace.config().workspace.job_after);
    Box::pin(std::future::ready(format!(
        "Run a shell command in the sandbox. Each call is a new shell: `cd` and variables do not carry over, while \
         files and background processes do. Without `timeout_ms`, a command that is still running after {job_after} \
         goes on as a job (see `job`). Long output shows its start and end, and is kept in a file."
    )))
}

pub async fn bash(call: Call, arguments: Bash) -> Result<ToolOutput> {
    let Bash { command, timeout_ms, cwd, stdin, background, env, tty } = arguments;
    ensure!(!command.trim().is_empty(), "bash: `command` is empty; give the command to run");
    let own_env = env.into_iter().map(variable).collect::<Result<BTreeMap<_, _>>>()?;
    let mentions: Vec<&str> =
        [&command].into_iter().chain(&cwd).chain(&stdin).chain(own_env.values()).map(String::as_str).collect();
    let sandbox = call.wake(&mentions).await?;
    call.record_changes(&command).await;
    let timeout = timeout_ms.filter(|timeout| *timeout > 0).map(Duration::from_millis);
    let job_after = call.workspace.config().workspace.job_after;
    let mut env = call.workspace.store().settings().await?.env.clone();
    env.extend(own_env);
    let shell = Shell { command, cwd, env, stdin, timeout, background, job_after, tty, has_updates: true };
    let running = call.workspace.seen_files.as_own_change(run(&call, &sandbox, shell));
    let report = call.during("Running the command", running).await?;
    call.workspace.lifecycle.note_job(&sandbox, &report);
    if let (CommandState::Running, Some(id)) = (report.state, &report.job_id) {
        call.note_new_job(id);
    }
    Ok(command_result::render(&call.hints().await, &report))
}

async fn run(call: &Call, sandbox: &Awake, shell: Shell) -> Result<Report> {
    let mut channel = sandbox.open(&Request::Shell(shell)).await?;
    loop {
        match channel.receive_counted().await? {
            ShellUpdate::SoFar(text) => call.note_output_so_far(&text),
            ShellUpdate::Ended(reply) => return Ok(reply?),
        }
    }
}

fn variable((name, value): (String, Value)) -> Result<(String, String)> {
    ensure!(
        !name.is_empty() && !name.contains(['=', '\0']),
        "bash: `env` has a name that is empty or holds `=` or a NUL"
    );
    match value {
        Value::String(text) if !text.contains('\0') => Ok((name, text)),
        Value::Number(_) | Value::Bool(_) => Ok((name, value.to_string())),
        _ => bail!("bash: {name:.80} in `env` must be a string without a NUL"),
    }
}
