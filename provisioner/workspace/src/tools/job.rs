//! The `job` tool.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use napbox_sandbox::Sandbox;
use napbox_shared::protocol::{CommandState, JobAction, JobRequest, JobSummary, Report, Request};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{command_result, unless_blank};
use crate::{Call, ToolOutput};

/// Follow the commands that `bash` left running: `list` them, or get a job's `output` since the last look, `wait` for
/// its end, send it `input` or a `signal`, or `kill` it and all it started.
#[derive(Deserialize, JsonSchema)]
pub struct Job {
    #[schemars(extend("enum" = ["list", "output", "wait", "input", "signal", "kill"]))]
    action: String,
    #[schemars(extend("aliases" = ["id"]))]
    job_id: Option<String>,
    /// The longest to wait: for its end (wait) or for new output (the others). The job keeps running
    #[schemars(extend("aliases" = ["timeout"]))]
    timeout_ms: Option<u64>,
    /// For input; sent as it is, so end a line with a newline
    #[schemars(extend("aliases" = ["input", "stdin"]))]
    text: Option<String>,
    /// For input: close its standard input afterwards
    #[serde(default)]
    eof: bool,
    /// For signal, such as TERM; default INT, as Ctrl-C
    signal: Option<String>,
}

pub fn output_schema() -> Value {
    let mut schema = command_result::schema();
    schema["properties"]["jobs"] = json!({ "type": "array", "items": { "type": "object" } });
    schema
}

pub async fn job(call: Call, Job { action, job_id, timeout_ms, text, eof, signal }: Job) -> Result<ToolOutput> {
    let lifecycle = &call.workspace.lifecycle;
    let has_input = eof || text.as_ref().is_some_and(|text| !text.is_empty());
    let signal = unless_blank(signal);
    ensure!(signal.is_none() || action == "signal", "job: `signal` goes with the action `signal` only");

    let (action, default_wait) = match action.as_str() {
        "input" => {
            ensure!(has_input, "job: the action `input` needs `text`, or `eof` to end the input");
            (JobAction::Input { text: text.clone().unwrap_or_default(), eof }, None)
        }
        _ if has_input => bail!("job: `text` and `eof` go with the action `input` only"),
        "list" => return Ok(render_list(&list_jobs(&lifecycle.sandbox).await?)),
        "output" => (JobAction::Output, None),
        "wait" => (JobAction::Wait, Some(call.workspace.config().workspace.job_after)),
        "signal" => (JobAction::Signal(signal.unwrap_or_else(|| "INT".into())), None),
        "kill" => (JobAction::Kill, None),
        _ => bail!("job: `action` must be list, output, wait, input, signal or kill, not {action:?}"),
    };
    let id = job_id.context("job: this action needs `job_id`; the action `list` shows the ids")?;
    ensure!(
        lifecycle.sandbox.awake().is_some(),
        "there is no job {id:?}; jobs end with their sandbox, and none is running"
    );
    // Input to a shell may name a skill.
    let sandbox = call.wake(text.as_deref().as_slice()).await?;
    call.record_changes(&id).await;
    let timeout = timeout_ms.map(Duration::from_millis).or(default_wait);
    let request = Request::Job(JobRequest { id, action, timeout });
    let report: Report = call.during("Waiting for the job", sandbox.ask(&request)).await?;
    lifecycle.note_job(&sandbox, &report);
    Ok(command_result::render(&call.hints().await, &report))
}

/// A sleeping sandbox has no jobs, so it is not woken.
async fn list_jobs(sandbox: &Sandbox) -> Result<Vec<JobSummary>> {
    match sandbox.awake() {
        Some(sandbox) => sandbox.ask(&Request::ListJobs).await,
        None => Ok(Vec::new()),
    }
}

fn render_list(jobs: &[JobSummary]) -> ToolOutput {
    let line =
        |job: &JobSummary| format!("{} [{}] {:?}", job.id, command_result::describe_state(job.state), job.command);
    let entry = |job: &JobSummary| {
        json!({
            "job_id": job.id,
            "command": job.command,
            "running": job.state == CommandState::Running,
            "timed_out": job.state == CommandState::TimedOut,
            "exit_code": command_result::exit_code(job.state),
        })
    };
    let text = match jobs {
        [] => "There are no jobs.".into(),
        _ => jobs.iter().map(line).collect::<Vec<_>>().join("\n"),
    };
    ToolOutput::text(text).with_structured(json!({ "jobs": jobs.iter().map(entry).collect::<Vec<_>>() }))
}
