//! Carries out a run: calls each step's tool, records what came of it, and stops at the first failure.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::runs::{ACTIVE, ActiveRun, Attempt, RunState, shelf_of};
use super::{Action, Desk, Status};
use crate::companion::lease::Lease;
use crate::companion::projects::Projects;
use crate::workspace::calls::Reader;
use crate::{Error, ToolResult, Workspace, companion};

/// Without a timeout a command would go on as a job, and have no exit code to be judged by.
const DEFAULT_COMMAND_TIMEOUT_MS: u64 = 600_000;
const STOP_POLL: Duration = Duration::from_millis(250);
const KEPT_HEAD_BYTES: usize = 2000;
const KEPT_TAIL_BYTES: usize = 4000;

/// A run that is on record as begun. If it is dropped, the run is found interrupted.
pub struct Job {
    pub workspace: Workspace,
    pub plan_id: u32,
    pub(super) projects: Projects,
    pub(super) lease: Lease,
    pub(super) work: Vec<Attempt>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Observation {
    passed: bool,
    exit_code: Option<i64>,
    timed_out: bool,
    /// The workbench's own.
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
            self.record(|desk, active| desk.end_run(active, state)).map(|()| state == RunState::Passed)
        };
        let warn = |error: &anyhow::Error| tracing::warn!("a run in `{}` broke off: {error:#}", self.workspace.id());
        ended.await.inspect_err(warn).unwrap_or(false)
    }

    async fn run_steps(&self) -> Result<RunState> {
        let callee = self.projects.reach(&self.workspace);
        for attempt in &self.work {
            self.record(|desk, active| desk.note_attempt(active, attempt.clone()))?;
            let began = Instant::now();
            let result = tokio::select! {
                biased;
                asked = self.asked_to_stop() => return asked.map(|()| RunState::Stopped),
                result = call(&callee, &attempt.action) => result,
            };
            let observation = Observation { took_ms: began.elapsed().as_millis() as u64, ..Observation::of(result) };
            let has_passed = observation.passed;
            if !has_passed && self.workspace.provisioner().pool().is_closed() {
                return Ok(RunState::Interrupted);
            }
            let attempt = Attempt { observation: Some(observation), ..attempt.clone() };
            self.record(|desk, active| desk.note_attempt(active, attempt))?;
            if !has_passed {
                return Ok(RunState::Failed);
            }
        }
        Ok(RunState::Passed)
    }

    async fn asked_to_stop(&self) -> Result<()> {
        while !self.own(companion::read(&self.workspace, |documents| documents.get(ACTIVE, self.plan_id))?)?.is_stopping
        {
            tokio::time::sleep(STOP_POLL).await;
        }
        Ok(())
    }

    fn record(&self, work: impl FnOnce(&Desk<'_>, &ActiveRun) -> Result<()>) -> Result<()> {
        super::change(&self.workspace, |desk| work(desk, &self.own(desk.active_run(self.plan_id)?)?))
    }

    fn own(&self, active: Option<ActiveRun>) -> Result<ActiveRun> {
        active.filter(|active| active.lease == self.lease.name).context("its workspace was destroyed")
    }
}

async fn call(workspace: &Workspace, action: &Action) -> Result<ToolResult, Error> {
    let mut arguments = action.arguments.clone();
    if action.tool == "bash" {
        let mut timeouts = [arguments.remove("timeout_ms"), arguments.remove("timeout")].into_iter().flatten();
        let timeout = timeouts.find(|given| !given.is_null() && *given != 0);
        arguments.insert("timeout_ms".into(), timeout.unwrap_or(DEFAULT_COMMAND_TIMEOUT_MS.into()));
    }
    workspace.call_tool_for(Reader::Background, &action.tool, arguments.into()).await
}

impl Desk<'_> {
    /// An attempt is noted twice: before its call, and with its observation.
    fn note_attempt(&self, active: &ActiveRun, attempt: Attempt) -> Result<()> {
        let (mut plan, mut run) = (self.plan(active.plan_id)?, self.run(active)?);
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
            Err(error) => return Self { error: Some(abridge(&error.to_string())), ..Self::default() },
        };
        let data = result.structured_content.as_ref().unwrap_or(&Value::Null);
        let (exit_code, timed_out) = (data["exit_code"].as_i64(), data["timed_out"] == true);
        let text = |value: &Value| value.as_str().map(abridge);
        let notes = data["notes"].as_array().into_iter().flatten().chain([&data["notice"]]);
        Self {
            passed: !result.is_error && exit_code == Some(0) && !timed_out,
            exit_code,
            timed_out,
            run_id: text(&data["run_id"]),
            stdout: text(&data["stdout"]).unwrap_or_default(),
            stderr: text(&data["stderr"]).unwrap_or_default(),
            error: (result.is_error || (exit_code.is_none() && !timed_out)).then(|| abridge(&result.text())),
            notes: notes.filter_map(text).collect(),
            took_ms: 0,
        }
    }
}

fn abridge(text: &str) -> String {
    if text.len() <= KEPT_HEAD_BYTES + KEPT_TAIL_BYTES {
        return text.into();
    }
    let (head, tail) =
        (text.floor_char_boundary(KEPT_HEAD_BYTES), text.ceil_char_boundary(text.len() - KEPT_TAIL_BYTES));
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..])
}
