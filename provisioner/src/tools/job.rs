//! The `job` tool.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use napbox_shared::protocol::Request;
use napbox_shared::protocol::exec::{CommandState, JobAction, JobRequest, JobSummary, Report};
use serde_json::{Value, json};

use super::{Arguments, Tool, ToolOutput, command_result};
use crate::Workspace;
use crate::progress::Progress;

pub struct Job;

#[async_trait]
impl Tool for Job {
    fn name(&self) -> &'static str {
        "job"
    }

    async fn describe(&self, _: &Workspace) -> Option<Value> {
        let mut output_schema = command_result::schema();
        output_schema["properties"]["jobs"] = json!({ "type": "array", "items": { "type": "object" } });
        Some(json!({
            "description": "Follow the commands that `bash` left running: `list` them, or get a \
                job's `output` since the last look, `wait` for its end, send it `input`, or `kill` \
                it and all it started.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "action": { "type": "string", "enum": ["list", "output", "wait", "input", "kill"] },
                    "job_id": { "type": "string" },
                    "timeout_ms": { "type": "integer", "minimum": 0, "description": "The longest to wait: for its end (wait) or for new output (output, input). The job keeps running" },
                    "text": { "type": "string", "description": "For input; sent as it is, so end a line with a newline" },
                    "eof": { "type": "boolean", "description": "For input: close its standard input afterwards" },
                },
                "required": ["action"],
            },
            "outputSchema": output_schema,
            "annotations": { "readOnlyHint": false, "destructiveHint": true, "idempotentHint": false, "openWorldHint": true },
        }))
    }

    async fn call(&self, workspace: &Workspace, mut arguments: Arguments, progress: &Progress) -> Result<ToolOutput> {
        let action = arguments.required_text(&["action"])?;
        let id = arguments.text(&["job_id", "id"])?;
        let patience = arguments.count(&["timeout_ms", "timeout"])?.map(Duration::from_millis);
        let text = arguments.text(&["text", "input", "stdin"])?;
        let eof = arguments.flag(&["eof"])?.unwrap_or(false);
        arguments.finish()?;
        let has_input = eof || text.as_ref().is_some_and(|text| !text.is_empty());

        let (action, default_patience) = match action.as_str() {
            "input" => {
                ensure!(has_input, "job: the action `input` needs `text`, or `eof` to end the input");
                (JobAction::Input { text: text.clone().unwrap_or_default(), eof }, Duration::ZERO)
            }
            _ if has_input => bail!("job: `text` and `eof` go with the action `input` only"),
            "list" => return Ok(render_list(&list_jobs(workspace).await?)),
            "output" => (JobAction::Output, Duration::ZERO),
            "wait" => (JobAction::Wait, super::bash::job_after(workspace)),
            "kill" => (JobAction::Kill, Duration::ZERO),
            _ => bail!("job: `action` must be list, output, wait, input or kill, not {action:?}"),
        };
        let id = id.context("job: this action needs `job_id`; the action `list` shows the ids")?;
        ensure!(
            workspace.sandbox().awake().is_some(),
            "there is no job {id:?}; jobs end with their sandbox, and none is running"
        );
        // Input to a shell may name a skill.
        let sandbox = workspace.wake_for(self.name(), text.as_deref().as_slice(), progress).await?;
        let patience = patience.unwrap_or(default_patience);
        let request = Request::Job(JobRequest { id, action, patience });
        let report: Report = progress.during("Waiting for the job", sandbox.ask(&request)).await?;
        Ok(command_result::render(workspace, &report))
    }
}

/// A sleeping sandbox has none, and is not woken to say so.
async fn list_jobs(workspace: &Workspace) -> Result<Vec<JobSummary>> {
    match workspace.sandbox().awake() {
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
