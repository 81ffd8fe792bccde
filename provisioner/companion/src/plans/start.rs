//! Begins a run: one step of a plan, or the steps of a mission.

use anyhow::{Context, Result, ensure};
use napbox_base::now_ms;

use super::edit::MAX_PROSE_BYTES;
use super::runs::{ACTIVE, ActiveRun, Attempt, KEPT_RUNS, Run, RunState, shelf_of};
use super::steps::check_toolsets;
use super::{Action, Author, Job, Kind, Plan, Plans, Status, Trigger};
use crate::lease::Lease;
use crate::{checked_text, conflict};

impl Plans<'_> {
    /// One step of a plan, with `action` or else the step's own. By default it is the first that is not completed, where
    /// the agent's claim counts.
    pub fn react(&self, id: u32, step: Option<u32>, reason: &str, action: Option<Action>) -> Result<Job> {
        let mut plan = self.plan(id)?;
        ensure!(plan.kind == Kind::Plan, "{id} is a mission; use the `mission` tool's `run` or `resume`");
        self.refuse_unless_runnable(&plan)?;
        ensure!(
            plan.iterations < plan.max_iterations,
            "{plan} has used its {} iterations; `reflect` on it, or ask the user to raise its limit in the dashboard",
            plan.max_iterations
        );
        let open = plan.steps.iter().find(|step| step.claim.unwrap_or(step.status) != Status::Completed);
        let step = step.or(open.map(|step| step.id));
        let step = step.with_context(|| format!("{plan} has no step left; `reflect` on it, or name a `step`"))?;
        let step = plan.step_mut(step)?.clone();
        ensure!(
            !plan.needs_approval || step.run.is_none() || action.is_none() || action == step.run,
            "step {} was approved with another `run`; leave that out, or `revise` the plan",
            step.id
        );
        let action = action.or_else(|| step.command().cloned());
        let action =
            action.with_context(|| format!("step {} names nothing to run; give `run`, or `mark` it", step.id))?;
        plan.iterations += 1;
        let reason = checked_text("`reason`", reason, MAX_PROSE_BYTES)?;
        self.begin_run(plan, Trigger::React, Author::Agent, Some(reason), vec![Attempt::of(&step, action)])
    }

    /// A mission from its first step or, to resume it, from the first that has not passed.
    pub fn start(&self, id: u32, trigger: Trigger, by: Author) -> Result<Job> {
        let mut plan = self.plan(id)?;
        ensure!(plan.kind == Kind::Mission, conflict(format!("{id} is a plan; use the `plan` tool's `react`")));
        check_toolsets(&self.workspace.config())?;
        self.refuse_unless_runnable(&plan)?;
        let is_due = |status| trigger != Trigger::Resume || status != Status::Completed;
        let first = plan.steps.iter().position(|step| is_due(step.status));
        let advice = "`run` starts it anew, and `schedule` without `every` ends a pause";
        let first = first.ok_or_else(|| conflict(format!("{plan} has no step to resume from; {advice}")))?;
        let mut work = Vec::new();
        for step in &mut plan.steps[first..] {
            step.reopen();
            work.extend(step.run.clone().map(|action| Attempt::of(step, action)));
        }
        self.begin_run(plan, trigger, by, None, work)
    }

    pub(super) fn refuse_unless_runnable(&self, plan: &Plan) -> Result<()> {
        ensure!(!plan.steps.is_empty(), conflict(format!("{plan} has no steps; write them with `revise`")));
        let why = format!(
            "revision {} of {plan} needs the operator's approval; ask the user to give it in the dashboard, and wait \
             for it with `get` and `wait_seconds`",
            plan.revision
        );
        ensure!(!plan.awaits_approval(), conflict(why));
        // A mission may have moved between one machine and a cluster.
        for step in plan.steps.iter().filter(|_| plan.kind == Kind::Mission) {
            let checked = step.run.iter().try_for_each(|action| action.check(plan.kind, &self.workspace.config()));
            checked.map_err(|error| conflict(format!("step {} of {plan} cannot run here: {error}", step.id)))?;
        }
        self.refuse_while_running(plan)
    }

    fn begin_run(
        &self,
        mut plan: Plan,
        trigger: Trigger,
        by: Author,
        reason: Option<String>,
        work: Vec<Attempt>,
    ) -> Result<Job> {
        let lease = Lease::take(self.workspace)?;
        let Plan { id: plan_id, revision, .. } = plan;
        let (by, state, began_ms, steps) = (Some(by), RunState::Running, now_ms(), Vec::new());
        let make = |id| Run { id, plan_id, trigger, by, reason, revision, state, began_ms, ended_ms: None, steps };
        let run_id = self.documents.append(&shelf_of(plan_id), KEPT_RUNS, make)?.id;
        let active = ActiveRun { plan_id, run_id, lease: lease.name.clone(), is_stopping: false };
        self.documents.put(ACTIVE, plan_id, &active)?;
        self.save(&mut plan)?;
        let workspace = self.workspace.clone();
        let projects = if plan.kind == Kind::Mission { plan.projects } else { workspace.provisioner.owner() };
        Ok(Job { _visit: workspace.extend_visit(), workspace, kind: plan.kind, projects, plan_id, lease, work })
    }
}
