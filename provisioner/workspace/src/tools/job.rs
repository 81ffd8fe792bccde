//! The `job` tool.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use napbox_sandbox::Sandbox;
use napbox_shared::protocol::{CommandState, JobAction, JobRequest, JobSummary, Report, Request};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::command_result;
use crate::{Call, Hints, ToolOutput};

/// Follow the commands that `bash` left running: `list` them, or get a job's `output` since the last look, `wait` for
/// its end, send it `input`, or `kill` it and all it started.
#[derive(Deserialize, JsonSchema)]
pub struct Job {
    #[schemars(extend("enum" = ["list", "output", "wait", "input", "kill"]))]
    action: String,
    #[schemars(extend("aliases" = ["id"]))]
    job_id: Option<String>,
    /// The longest to wait: for its end (wait) or for new output (output, input). The job keeps running
    #[schemars(extend("aliases" = ["timeout"]))]
    timeout_ms: Option<u64>,
    /// For input; sent as it is, so end a line with a newline
    #[schemars(extend("aliases" = ["input", "stdin"]))]
    text: Option<String>,
    /// For input: close its standard input afterwards
    #[serde(default)]
    eof: bool,
}

pub fn output_schema() -> Value {
    let mut schema = command_result::schema();
    schema["properties"]["jobs"] = json!({ "type": "array", "items": { "type": "object" } });
    schema
}

pub async fn job(call: Call, Job { action, job_id, timeout_ms, text, eof }: Job) -> Result<ToolOutput> {
    let lifecycle = &call.workspace.lifecycle;
    let has_input = eof || text.as_ref().is_some_and(|text| !text.is_empty());

    let (action, default_wait) = match action.as_str() {
        "input" => {
            ensure!(has_input, "job: the action `input` needs `text`, or `eof` to end the input");
            (JobAction::Input { text: text.clone().unwrap_or_default(), eof }, Duration::ZERO)
        }
        _ if has_input => bail!("job: `text` and `eof` go with the action `input` only"),
        "list" => return Ok(render_list(&list_jobs(&lifecycle.sandbox).await?)),
        "output" => (JobAction::Output, Duration::ZERO),
        "wait" => (JobAction::Wait, call.workspace.config().workspace.job_after),
        "kill" => (JobAction::Kill, Duration::ZERO),
        _ => bail!("job: `action` must be list, output, wait, input or kill, not {action:?}"),
    };
    let id = job_id.context("job: this action needs `job_id`; the action `list` shows the ids")?;
    ensure!(
        lifecycle.sandbox.awake().is_some(),
        "there is no job {id:?}; jobs end with their sandbox, and none is running"
    );
    // Input to a shell may name a skill.
    let sandbox = call.wake(text.as_deref().as_slice()).await?;
    let timeout = timeout_ms.map_or(default_wait, Duration::from_millis);
    let request = Request::Job(JobRequest { id, action, timeout });
    let report: Report = call.during("Waiting for the job", sandbox.ask(&request)).await?;
    Ok(command_result::render(&Hints::of(lifecycle).await, &report))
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
