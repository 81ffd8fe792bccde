//! The record of what was run. A plan has one run at a time, which holds a lease until it has ended.

use anyhow::{Context, Result, ensure};
use napbox_base::now_ms;
use napbox_store::Document;
use napbox_workspace::Workspace;
use serde::{Deserialize, Serialize};

use super::evidence::Step;
use super::observation::Observation;
use super::{Action, Author, Kind, Plan, Plans, Status};
use crate::lease::Lease;
use crate::{conflict, documents};

pub const ACTIVE: &str = "active-runs";
pub const ACTIVITY: &str = "mission-activity";
pub const KEPT_RUNS: u32 = 50;

#[derive(Serialize, Deserialize)]
pub struct Run {
    pub id: u32,
    pub plan_id: u32,
    pub trigger: Trigger,
    /// Who asked for it, or set its schedule. 0.1.0 did not record it.
    #[serde(default)]
    pub by: Option<Author>,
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
    /// Its process or its sandbox ended first, so the outcome of its last step is unknown.
    Interrupted,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Attempt {
    pub step: u32,
    pub title: String,
    pub action: Action,
    /// Its action is not the step's own, so it says nothing about the step.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_side_run: bool,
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

impl RunState {
    /// For the step that was under way when a run ended so.
    pub fn of_unfinished_step(self) -> Option<Status> {
        match self {
            Self::Stopped => Some(Status::Stopped),
            Self::Interrupted => Some(Status::Interrupted),
            Self::Running | Self::Passed | Self::Failed => None,
        }
    }
}

impl Attempt {
    pub fn of(step: &Step, action: Action) -> Self {
        let is_side_run = !step.is_judged_by(&action);
        Self { step: step.id, title: step.title.clone(), action, is_side_run, observation: None }
    }

    /// What it shows of its step, in a run that is in the `state`.
    pub fn status(&self, state: RunState) -> Status {
        self.observation.as_ref().map(Observation::status).or(state.of_unfinished_step()).unwrap_or(Status::InProgress)
    }
}

pub fn shelf_of(plan_id: u32) -> String {
    format!("runs/{plan_id}")
}

/// Marks the runs of processes that have died as interrupted.
pub async fn end_abandoned(workspace: &Workspace) -> Result<()> {
    let abandoned = |workspace: &Workspace, all: Vec<ActiveRun>| -> Vec<_> {
        all.into_iter().filter(|active| !Lease::is_held(workspace, &active.lease)).collect()
    };
    // Another replica's runs are not known here.
    if !workspace.is_here() {
        return Ok(());
    }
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
    /// Asks whichever process has the run to end it.
    pub fn stop(&self, id: u32, by: Author) -> Result<()> {
        let Some(active) = self.active_run(self.plan(id)?.id)? else { return Ok(()) };
        let may_stop = by == Author::Operator || self.run(&active)?.by != Some(Author::Operator);
        ensure!(may_stop, "the operator started this run of mission {id}; ask the user to stop it in the dashboard");
        Lease::flag(self.workspace, &active.lease)?;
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

    pub(super) fn end_run(&self, active: &ActiveRun, state: RunState) -> Result<()> {
        let mut plan = self.plan(active.plan_id)?;
        let mut run = self.run(active)?;
        run.state = state;
        run.ended_ms = Some(now_ms());
        plan.last_outcome = Some(state);
        let is_cut_short = |status, evidence| status == Status::InProgress && evidence == Some(run.id);
        for step in plan.steps.iter_mut().filter(|step| is_cut_short(step.status, step.evidence)) {
            step.status = state.of_unfinished_step().unwrap_or(Status::Interrupted);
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
