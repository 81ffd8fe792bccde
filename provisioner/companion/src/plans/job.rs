//! Executes a run: calls each step's tool, records the result, and stops at the first failure.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use napbox_base::Error;
use napbox_workspace::{CallContext, McpServer, Owner, Reader, Rights, ToolResult, Workspace};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::runs::{ACTIVE, ActiveRun, Attempt, RunState, shelf_of};
use super::{Action, Plans, Status};
use crate::documents;
use crate::lease::Lease;

/// Without a timeout a command would go on as a job, and have no exit code to be judged by.
const DEFAULT_COMMAND_TIMEOUT_MS: u64 = 600_000;
const STOP_POLL: Duration = Duration::from_millis(250);
const KEPT_HEAD_BYTES: usize = 2000;
const KEPT_TAIL_BYTES: usize = 4000;

/// A run that is recorded as started. If it is dropped, the run is later marked as interrupted.
pub struct Job {
    pub workspace: Workspace,
    pub plan_id: u32,
    pub(super) projects: Owner,
    pub(super) lease: Lease,
    pub(super) work: Vec<Attempt>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Observation {
    passed: bool,
    exit_code: Option<i64>,
    timed_out: bool,
    /// The id of the workbench's run.
    run_id: Option<String>,
    stdout: String,
    stderr: String,
    /// Why the tool did not run it to its end.
    error: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
    took_ms: u64,
}

impl Job {
    /// Tells whether every step passed.
    pub async fn run(self) -> bool {
        let ended = async {
            let state = self.run_steps().await?;
            self.record(move |plans, active| plans.end_run(active, state)).await.map(|()| state == RunState::Passed)
        };
        let warn = |error: &anyhow::Error| tracing::warn!("a run in `{}` broke off: {error:#}", self.workspace.id());
        ended.await.inspect_err(warn).unwrap_or(false)
    }

    async fn run_steps(&self) -> Result<RunState> {
        let context = CallContext { reader: Reader::Background, ..CallContext::new(Rights::Agent, self.projects) };
        let server = McpServer::with_context(&self.workspace, context);
        for attempt in &self.work {
            self.record_attempt(attempt.clone()).await?;
            let began = Instant::now();
            let result = tokio::select! {
                biased;
                asked = self.asked_to_stop() => return asked.map(|()| RunState::Stopped),
                result = call(&server, &attempt.action) => result,
            };
            let observation = Observation { took_ms: began.elapsed().as_millis() as u64, ..Observation::of(result) };
            let has_passed = observation.passed;
            if !has_passed && self.workspace.provisioner.host().pool.is_closed() {
                return Ok(RunState::Interrupted);
            }
            self.record_attempt(Attempt { observation: Some(observation), ..attempt.clone() }).await?;
            if !has_passed {
                return Ok(RunState::Failed);
            }
        }
        Ok(RunState::Passed)
    }

    async fn asked_to_stop(&self) -> Result<()> {
        let id = self.plan_id;
        let active = || documents::read(&self.workspace, move |documents| documents.get(ACTIVE, id));
        while !own_run(active().await?, &self.lease.name)?.is_stopping {
            tokio::time::sleep(STOP_POLL).await;
        }
        Ok(())
    }

    async fn record_attempt(&self, attempt: Attempt) -> Result<()> {
        self.record(|plans, active| plans.save_attempt(active, attempt)).await
    }

    async fn record(&self, work: impl FnOnce(&Plans<'_>, &ActiveRun) -> Result<()> + Send + 'static) -> Result<()> {
        let id = self.plan_id;
        let lease = self.lease.name.clone();
        super::change(&self.workspace, move |plans| work(plans, &own_run(plans.active_run(id)?, &lease)?)).await
    }
}

fn own_run(active: Option<ActiveRun>, lease: &str) -> Result<ActiveRun> {
    active.filter(|active| active.lease == lease).context("its workspace was destroyed")
}

async fn call(server: &McpServer, action: &Action) -> Result<ToolResult, Error> {
    let mut arguments = action.arguments.clone();
    if action.tool == "bash" {
        let mut timeouts = [arguments.remove("timeout_ms"), arguments.remove("timeout")].into_iter().flatten();
        let timeout = timeouts.find(|given| !given.is_null() && *given != 0);
        arguments.insert("timeout_ms".into(), timeout.unwrap_or(DEFAULT_COMMAND_TIMEOUT_MS.into()));
    }
    server.call_tool(&action.tool, arguments.into()).await
}

impl Plans<'_> {
    /// Called twice for an attempt: before its tool call, and then with its observation.
    fn save_attempt(&self, active: &ActiveRun, attempt: Attempt) -> Result<()> {
        let mut plan = self.plan(active.plan_id)?;
        let mut run = self.run(active)?;
        let step = plan.step_mut(attempt.step)?;
        step.evidence = Some(run.id);
        step.status = match &attempt.observation {
            None => Status::InProgress,
            Some(observation) if observation.passed => Status::Completed,
            Some(_) => Status::Failed,
        };
        run.steps.retain(|earlier| earlier.step != attempt.step);
        run.steps.push(attempt);
        self.documents.put(&shelf_of(plan.id), run.id, &run)?;
        self.save(&mut plan)
    }
}

impl Observation {
    fn of(result: Result<ToolResult, Error>) -> Self {
        let result = match result {
            Ok(result) => result,
            Err(error) => return Self { error: Some(truncate_middle(&error.to_string())), ..Self::default() },
        };
        let data = result.structured_content.as_ref().unwrap_or(&Value::Null);
        let exit_code = data["exit_code"].as_i64();
        let timed_out = data["timed_out"] == true;
        let text = |value: &Value| value.as_str().map(truncate_middle);
        let notes = data["notes"].as_array().into_iter().flatten().chain([&data["notice"]]);
        Self {
            passed: !result.is_error && exit_code == Some(0) && !timed_out,
            exit_code,
            timed_out,
            run_id: text(&data["run_id"]),
            stdout: text(&data["stdout"]).unwrap_or_default(),
            stderr: text(&data["stderr"]).unwrap_or_default(),
            error: (result.is_error || (exit_code.is_none() && !timed_out)).then(|| truncate_middle(&result.text())),
            notes: notes.filter_map(text).collect(),
            took_ms: 0,
        }
    }
}

fn truncate_middle(text: &str) -> String {
    if text.len() <= KEPT_HEAD_BYTES + KEPT_TAIL_BYTES {
        return text.into();
    }
    let head = text.floor_char_boundary(KEPT_HEAD_BYTES);
    let tail = text.ceil_char_boundary(text.len() - KEPT_TAIL_BYTES);
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..])
}
