//! The record of what was run. A plan has one run at a time, which holds a lease until it has ended.

use anyhow::{Context, Result, ensure};
use napbox_base::now_ms;
use napbox_store::Document;
use napbox_workspace::Workspace;
use serde::{Deserialize, Serialize};

use super::edit::MAX_PROSE_BYTES;
use super::job::Observation;
use super::steps::check_toolsets;
use super::{Action, Job, Kind, Plan, Plans, Status};
use crate::lease::Lease;
use crate::{checked_text, conflict, documents};

pub const ACTIVE: &str = "active-runs";
pub const ACTIVITY: &str = "mission-activity";
pub const KEPT_RUNS: u32 = 50;

#[derive(Serialize, Deserialize)]
pub struct Run {
    pub id: u32,
    pub plan_id: u32,
    pub trigger: Trigger,
    pub reason: Option<String>,
    pub revision: u32,
    pub state: RunState,
    pub began_ms: i64,
    pub ended_ms: Option<i64>,
    pub steps: Vec<Attempt>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    React,
    Run,
    Resume,
    Schedule { due_ms: i64 },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunState {
    Running,
    Passed,
    Failed,
    Stopped,
    /// Its process ended first, so the outcome of its last step is unknown.
    Interrupted,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Attempt {
    pub step: u32,
    pub title: String,
    pub action: Action,
    pub observation: Option<Observation>,
}

#[derive(Serialize, Deserialize)]
pub struct ActiveRun {
    pub plan_id: u32,
    pub run_id: u32,
    pub lease: String,
    pub is_stopping: bool,
}

impl Document for Run {}
impl Document for ActiveRun {}

pub fn shelf_of(plan_id: u32) -> String {
    format!("runs/{plan_id}")
}

/// Marks the runs of processes that have died as interrupted.
pub async fn end_abandoned(workspace: &Workspace) -> Result<()> {
    let abandoned = |workspace: &Workspace, all: Vec<ActiveRun>| -> Vec<_> {
        all.into_iter().filter(|active| !Lease::is_held(workspace, &active.lease)).collect()
    };
    if abandoned(workspace, documents::read(workspace, |documents| documents.all(ACTIVE)).await?).is_empty() {
        return Ok(());
    }
    let own = workspace.clone();
    documents::change(workspace, move |documents| {
        let plans = Plans { workspace: &own, documents };
        let abandoned = abandoned(&own, documents.all(ACTIVE)?);
        abandoned.iter().try_for_each(|active| plans.end_run(active, RunState::Interrupted))
    })
    .await
}

impl Plans<'_> {
    /// One step of a plan, by default the first that is not completed, with `action` or else the step's own.
    pub fn react(&self, id: u32, step: Option<u32>, reason: &str, action: Option<Action>) -> Result<Job> {
        let mut plan = self.plan(id)?;
        ensure!(plan.kind == Kind::Plan, "{id} is a mission; use the `mission` tool's `run` or `resume`");
        self.refuse_unless_runnable(&plan)?;
        ensure!(
            plan.iterations < plan.max_iterations,
            "{plan} has used its {} iterations; `reflect` on it, or ask the user to raise its limit in the dashboard",
            plan.max_iterations
        );
        let open = plan.steps.iter().find(|step| step.status != Status::Completed).map(|step| step.id);
        let step =
            step.or(open).with_context(|| format!("{plan} has no step left; `reflect` on it, or name a `step`"))?;
        let step = plan.step_mut(step)?.clone();
        ensure!(
            !plan.needs_approval || step.run.is_none() || action.is_none() || action == step.run,
            "step {} was approved with another `run`; leave that out, or `revise` the plan",
            step.id
        );
        let action = action.or(step.run);
        let action =
            action.with_context(|| format!("step {} names nothing to run; give `run`, or `mark` it", step.id))?;
        plan.iterations += 1;
        let reason = checked_text("`reason`", reason, MAX_PROSE_BYTES)?;
        let attempt = Attempt { step: step.id, title: step.title, action, observation: None };
        self.begin_run(plan, Trigger::React, Some(reason), vec![attempt])
    }

    /// A mission from its first step or, to resume it, from the first that has not passed.
    pub fn start(&self, id: u32, trigger: Trigger) -> Result<Job> {
        let mut plan = self.plan(id)?;
        ensure!(plan.kind == Kind::Mission, conflict(format!("{id} is a plan; use the `plan` tool's `react`")));
        self.refuse_unless_runnable(&plan)?;
        check_toolsets(&self.workspace.config())?;
        let is_due = |status| trigger != Trigger::Resume || status != Status::Completed;
        let first = plan.steps.iter().position(|step| is_due(step.status));
        let first =
            first.ok_or_else(|| conflict(format!("{plan} has no step to resume from; `run` starts it anew")))?;
        let mut work = Vec::new();
        for step in &mut plan.steps[first..] {
            (step.status, step.evidence) = (Status::Pending, None);
            let attempt = |action| Attempt { step: step.id, title: step.title.clone(), action, observation: None };
            work.extend(step.run.clone().map(attempt));
        }
        self.begin_run(plan, trigger, None, work)
    }

    /// Asks whichever process has the run to end it.
    pub fn stop(&self, id: u32) -> Result<()> {
        let Some(active) = self.active_run(self.plan(id)?.id)? else { return Ok(()) };
        self.documents.put(ACTIVE, id, &ActiveRun { is_stopping: true, ..active })
    }

    pub fn active_run(&self, plan_id: u32) -> Result<Option<ActiveRun>> {
        self.documents.get(ACTIVE, plan_id)
    }

    pub(super) fn run(&self, active: &ActiveRun) -> Result<Run> {
        self.documents.get(&shelf_of(active.plan_id), active.run_id)?.context("the record of a run is missing")
    }

    pub(super) fn refuse_while_running(&self, plan: &Plan) -> Result<()> {
        let why = format!("{plan} is running; wait for it with `get` and `wait_seconds`, or `stop` it");
        ensure!(self.active_run(plan.id)?.is_none(), conflict(why));
        Ok(())
    }

    pub(super) fn refuse_unless_runnable(&self, plan: &Plan) -> Result<()> {
        ensure!(!plan.steps.is_empty(), conflict(format!("{plan} has no steps; write them with `revise`")));
        let why = format!(
            "revision {} of {plan} needs the operator's approval; ask the user to give it in the dashboard, and wait \
             for it with `get` and `wait_seconds`",
            plan.revision
        );
        ensure!(!plan.awaits_approval(), conflict(why));
        self.refuse_while_running(plan)
    }

    fn begin_run(&self, mut plan: Plan, trigger: Trigger, reason: Option<String>, work: Vec<Attempt>) -> Result<Job> {
        let lease = Lease::take(self.workspace)?;
        let Plan { id: plan_id, revision, .. } = plan;
        let state = RunState::Running;
        let began_ms = now_ms();
        let steps = Vec::new();
        let make = |id| Run { id, plan_id, trigger, reason, revision, state, began_ms, ended_ms: None, steps };
        let run_id = self.documents.append(&shelf_of(plan_id), KEPT_RUNS, make)?.id;
        let active = ActiveRun { plan_id, run_id, lease: lease.name.clone(), is_stopping: false };
        self.documents.put(ACTIVE, plan_id, &active)?;
        self.save(&mut plan)?;
        let workspace = self.workspace.clone();
        let projects = if plan.kind == Kind::Mission { plan.projects } else { workspace.provisioner.owner() };
        Ok(Job { workspace, projects, plan_id, lease, work })
    }

    pub(super) fn end_run(&self, active: &ActiveRun, state: RunState) -> Result<()> {
        let mut plan = self.plan(active.plan_id)?;
        let mut run = self.run(active)?;
        run.state = state;
        run.ended_ms = Some(now_ms());
        plan.last_outcome = Some(state);
        let is_cut_short = |status, evidence| status == Status::InProgress && evidence == Some(run.id);
        for step in plan.steps.iter_mut().filter(|step| is_cut_short(step.status, step.evidence)) {
            step.status = Status::Failed;
        }
        self.save(&mut plan)?;
        self.documents.put(&shelf_of(plan.id), run.id, &run)?;
        self.documents.remove(ACTIVE, plan.id)?;
        if plan.kind == Kind::Mission {
            self.count_for_schedule(&run)?;
            self.documents.append(ACTIVITY, KEPT_RUNS, |_| Run { steps: Vec::new(), ..run })?;
        }
        Ok(())
    }
}
