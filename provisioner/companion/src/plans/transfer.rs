//! In an export, plans lose their approval, schedules are paused and runs are ended.

use anyhow::{Result, ensure};
use napbox_store::StoredDocument;

use super::edit::{MAX_ITERATIONS, MAX_PLANS, MAX_STEPS};
use super::record::FORMAT;
use super::runs::{ACTIVITY, KEPT_RUNS, Run, RunState, shelf_of};
use super::schedule::{MAX_SCHEDULES, SCHEDULES, Schedule};
use super::steps::KEPT_DROPPED_FAILURES;
use super::{Action, Kind, PLANS, Plan, Status};
use crate::export_record::{MAX_COUNT, Record};

pub fn is_own_shelf(shelf: &str) -> bool {
    let plan_id = shelf.rsplit('/').next().and_then(|id| id.parse().ok());
    [PLANS, SCHEDULES, ACTIVITY].contains(&shelf) || plan_id.is_some_and(|id| shelf == shelf_of(id))
}

pub fn sanitize(record: &Record<'_>) -> Result<StoredDocument> {
    match record.shelf {
        PLANS => record.rewrite(MAX_PLANS, |plan| sanitize_plan(plan, record)),
        SCHEDULES => record.rewrite(MAX_SCHEDULES, Schedule::pause_for_transfer),
        ACTIVITY => record.rewrite::<Run>(KEPT_RUNS, |_| Ok(())),
        _ => record.rewrite(KEPT_RUNS, |run: &mut Run| {
            if run.state == RunState::Running {
                run.state = RunState::Interrupted;
            }
            record.check_id(run.id)
        }),
    }
}

fn sanitize_plan(plan: &mut Plan, record: &Record<'_>) -> Result<()> {
    record.check_id(plan.id)?;
    ensure!(plan.format <= FORMAT, "a newer napbox wrote it");
    ensure!(plan.parent_id < Some(plan.id), "its parent is not older than it");
    ensure!(
        plan.steps.len() <= MAX_STEPS as usize
            && plan.dropped_failures.len() <= KEPT_DROPPED_FAILURES
            && plan.max_steps <= MAX_STEPS
            && plan.max_iterations <= MAX_ITERATIONS
            && plan.revision.max(plan.last_step_id) <= MAX_COUNT,
        "it is past the limits of a plan"
    );
    for step in plan.steps.iter_mut().chain(&mut plan.dropped_failures) {
        step.run.iter().chain(&step.ran).try_for_each(Action::check_form)?;
        // The active run is not exported.
        if step.status == Status::InProgress && step.evidence.is_some() {
            (step.status, plan.last_outcome) = (Status::Interrupted, Some(RunState::Interrupted));
        }
    }
    plan.needs_approval |= plan.kind == Kind::Mission;
    plan.approved_revision = None;
    record.restrict_owner(&mut plan.projects);
    Ok(())
}
