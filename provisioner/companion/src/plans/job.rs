//! Executes a run: calls each step's tool, records the result, and stops at the first failure.

use std::future::pending;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use napbox_base::Error;
use napbox_workspace::{CallContext, McpServer, Owner, Reader, Rights, ToolResult, Visit, Workspace};
use tokio::time::sleep;

use super::observation::Observation;
use super::runs::{ACTIVE, ActiveRun, Attempt, RunState, shelf_of};
use super::{Action, Kind, Plans, Status};
use crate::documents;
use crate::lease::Lease;

/// Without a timeout a command would go on as a job, and have no exit code to be judged by.
const DEFAULT_COMMAND_TIMEOUT_MS: u64 = 600_000;
const STOP_POLL: Duration = Duration::from_millis(250);

/// A run that is recorded as started. If it is dropped, the run is later marked as interrupted.
pub struct Job {
    pub workspace: Workspace,
    pub plan_id: u32,
    pub(super) kind: Kind,
    pub(super) projects: Owner,
    pub(super) lease: Lease,
    /// In a cluster, keeps the workspace on this replica between steps.
    pub(super) _visit: Option<Visit>,
    pub(super) work: Vec<Attempt>,
}

impl Job {
    /// Whether it runs another command than its step's own.
    pub fn is_side_run(&self) -> bool {
        self.work.iter().any(|attempt| attempt.is_side_run)
    }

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
        let mut must_make_way = pin!(self.must_make_way());
        for attempt in &self.work {
            // The operator may have put the mission on hold during the step before.
            let id = self.plan_id;
            if super::read(&self.workspace, move |plans| Ok(plans.plan(id)?.awaits_approval())).await? {
                return Ok(RunState::Stopped);
            }
            self.record_attempt(attempt.clone()).await?;
            let began = Instant::now();
            let result = tokio::select! {
                biased;
                asked = self.asked_to_stop() => return asked.map(|()| RunState::Stopped),
                () = &mut must_make_way => return Ok(RunState::Interrupted),
                result = call(&server, &attempt.action) => result,
            };
            let observation = Observation::of(result, began.elapsed());
            let status = observation.status();
            if status != Status::Completed && self.workspace.provisioner.host().pool.is_closed() {
                return Ok(RunState::Interrupted);
            }
            self.record_attempt(Attempt { observation: Some(observation), ..attempt.clone() }).await?;
            match status {
                Status::Completed => {}
                Status::Interrupted => return Ok(RunState::Interrupted),
                _ => return Ok(RunState::Failed),
            }
        }
        Ok(RunState::Passed)
    }

    async fn asked_to_stop(&self) -> Result<()> {
        let id = self.plan_id;
        let active = || documents::read(&self.workspace, move |documents| documents.get(ACTIVE, id));
        // In a cluster only this replica takes a `stop`, so the shared database need not be asked until then.
        let is_in_doubt = || self.workspace.provisioner.host().cluster.is_none() || self.lease.is_flagged();
        while !(is_in_doubt() && own_run(active().await?, &self.lease.name)?.is_stopping) {
            sleep(STOP_POLL).await;
        }
        Ok(())
    }

    /// For a mission on a replica that is stopping: returns before the requests that wait for the hand-over give up.
    async fn must_make_way(&self) {
        let cluster = self.workspace.provisioner.host().cluster.as_ref();
        let Some(cluster) = cluster.filter(|_| self.kind == Kind::Mission) else { return pending().await };
        cluster.leaving.cancelled().await;
        sleep(self.workspace.config().http.shutdown_timeout / 4).await;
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
        if !attempt.is_side_run {
            plan.step_mut(attempt.step)?.judge(run.id, &attempt.action, attempt.status(run.state));
        }
        run.steps.retain(|earlier| earlier.step != attempt.step);
        run.steps.push(attempt);
        self.documents.put(&shelf_of(plan.id), run.id, &run)?;
        self.save(&mut plan)
    }
}
