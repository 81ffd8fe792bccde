//! Makes, revises, approves and deletes plans, each author within their rights.

use anyhow::{Result, ensure};
use napbox_base::now_ms;

use super::record::{FORMAT, Reflection, Revision};
use super::rights::{check_agents_changes, check_agents_deletion, check_operators_changes};
use super::runs::shelf_of;
use super::{Author, Kind, PLANS, Plan, Plans, Status, StepDraft};
use crate::{checked_text, conflict, invalid};

pub(super) const MAX_PLANS: u32 = 200;
const DEFAULT_STEPS: u32 = 12;
pub(super) const MAX_STEPS: u32 = 50;
const DEFAULT_ITERATIONS: u32 = 24;
pub(super) const MAX_ITERATIONS: u32 = 1000;
const MAX_CONSTRAINTS: usize = 20;
const MAX_LINE_BYTES: usize = 500;
pub(super) const MAX_PROSE_BYTES: usize = 4000;
const KEPT_REVISIONS: usize = 20;

/// What is `None` stays as it is.
#[derive(Default)]
pub struct Changes {
    pub goal: Option<String>,
    pub constraints: Option<Vec<String>>,
    pub max_steps: Option<u32>,
    pub max_iterations: Option<u32>,
    pub steps: Option<Vec<StepDraft>>,
    pub needs_approval: Option<bool>,
    pub note: Option<String>,
    /// The revision that the operator had before them.
    pub seen_revision: Option<u32>,
}

impl Changes {
    /// Or its constraints.
    pub(super) fn alter_goal_of(&self, plan: &Plan) -> bool {
        let differ = |lines: &Vec<String>| {
            let lines = lines.iter().map(|line| line.trim()).filter(|line| !line.is_empty());
            lines.ne(plan.constraints.iter().map(String::as_str))
        };
        self.goal.as_ref().is_some_and(|goal| goal.trim() != plan.goal) || self.constraints.as_ref().is_some_and(differ)
    }
}

impl Plans<'_> {
    pub fn create(&self, kind: Kind, parent_id: Option<u32>, changes: Changes, by: Author) -> Result<Plan> {
        let full = format!("this workspace has its {MAX_PLANS} plans and missions; delete some");
        ensure!(self.documents.count(PLANS)? < MAX_PLANS, conflict(full));
        ensure!(changes.goal.is_some(), invalid("`goal` is missing; say what is to be achieved"));
        parent_id.map(|id| self.plan(id)).transpose()?;
        let plan = Plan {
            format: FORMAT,
            id: self.documents.new_number(PLANS)?,
            kind,
            parent_id,
            max_steps: DEFAULT_STEPS,
            max_iterations: DEFAULT_ITERATIONS,
            created_ms: now_ms(),
            ..Plan::default()
        };
        self.apply(plan, changes, by)
    }

    /// The agent's revision needs a new approval. The operator's keeps the one that there was.
    pub fn revise(&self, id: u32, changes: Changes, by: Author) -> Result<Plan> {
        let mut plan = self.plan(id)?;
        if by == Author::Agent {
            self.refuse_while_running(&plan)?;
            check_agents_changes(&plan, &changes)?;
        } else if plan.is_approved() {
            plan.approved_revision = Some(plan.revision + 1);
        }
        self.apply(plan, changes, by)
    }

    /// Approves the `revision` that the operator saw, or with `None` holds the plan until it is approved.
    pub fn approve(&self, id: u32, revision: Option<u32>) -> Result<()> {
        let mut plan = self.plan(id)?;
        let changed = format!("{plan} has changed and is now at revision {}; read that and approve it", plan.revision);
        ensure!(revision.is_none_or(|seen| seen == plan.revision), conflict(changed));
        (plan.needs_approval, plan.approved_revision) = (true, revision);
        self.save(&mut plan)
    }

    /// Records the agent's claim about a step. It does not replace what a run has shown.
    pub fn mark(&self, id: u32, step: u32, status: Status) -> Result<()> {
        let mut plan = self.plan(id)?;
        ensure!(plan.kind == Kind::Plan, "{plan} takes its steps' status from its runs alone; use `run` or `resume`");
        self.refuse_while_running(&plan)?;
        plan.step_mut(step)?.mark(status);
        self.save(&mut plan)
    }

    pub fn reflect(&self, id: u32, outcome: &str, notes: Option<String>) -> Result<()> {
        let mut plan = self.plan(id)?;
        self.refuse_while_running(&plan)?;
        let notes = notes.filter(|notes| !notes.trim().is_empty());
        plan.reflection = Some(Reflection {
            outcome: checked_text("`outcome`", outcome, MAX_PROSE_BYTES)?,
            notes: notes.map(|notes| checked_text("`notes`", &notes, MAX_PROSE_BYTES)).transpose()?,
            facts: plan.facts(),
            revision: plan.revision,
            at_ms: now_ms(),
        });
        self.save(&mut plan)
    }

    /// Its children become its parent's.
    pub fn delete(&self, id: u32, by: Author) -> Result<()> {
        let plan = self.plan(id)?;
        self.refuse_while_running(&plan)?;
        if by == Author::Agent {
            check_agents_deletion(&plan)?;
        }
        self.unschedule(id, by)?;
        for mut child in self.plans()?.into_iter().filter(|other| other.parent_id == Some(id)) {
            child.parent_id = plan.parent_id;
            self.save(&mut child)?;
        }
        self.documents.remove_shelf(&shelf_of(id))?;
        self.documents.remove(PLANS, id)
    }

    fn apply(&self, mut plan: Plan, changes: Changes, by: Author) -> Result<Plan> {
        if by == Author::Operator {
            check_operators_changes(&plan, &changes, &self.workspace.config())?;
            plan.was_edited_by_operator = true;
        }
        plan.revision += 1;
        if changes.alter_goal_of(&plan) {
            plan.goal_revision = plan.revision;
            plan.is_operators |= by == Author::Operator;
        }
        if let Some(goal) = changes.goal {
            plan.goal = checked_text("the goal", &goal, MAX_PROSE_BYTES)?;
        }
        if let Some(mut constraints) = changes.constraints {
            constraints.retain(|line| !line.trim().is_empty());
            let too_many = format!("a plan may have {MAX_CONSTRAINTS} constraints; merge some");
            ensure!(constraints.len() <= MAX_CONSTRAINTS, invalid(too_many));
            let checked = constraints.iter().map(|line| checked_text("a constraint", line, MAX_LINE_BYTES));
            plan.constraints = checked.collect::<Result<_>>()?;
        }
        plan.max_steps = limit("max_steps", changes.max_steps.unwrap_or(plan.max_steps), MAX_STEPS)?;
        if let Some(max) = changes.max_iterations.filter(|max| *max != plan.max_iterations) {
            plan.max_iterations = limit("max_iterations", max, MAX_ITERATIONS)?;
            let too_few = format!("{plan} has used {} iterations, so its budget cannot be {max}", plan.iterations);
            ensure!(max >= plan.iterations, invalid(too_few));
        }
        let steps = changes.steps.as_ref().map_or(plan.steps.len(), Vec::len);
        let max_steps = plan.max_steps;
        let too_many = format!("there are {steps} steps and `max_steps` is {max_steps}; merge or drop some steps");
        ensure!(steps <= max_steps as usize, invalid(too_many));
        if let Some(drafts) = changes.steps {
            plan.replace_steps(drafts);
            plan.projects = self.workspace.provisioner.owner();
        }
        plan.needs_approval = changes.needs_approval.unwrap_or(plan.needs_approval);
        let note = changes.note.filter(|note| !note.trim().is_empty());
        plan.revisions.push(Revision {
            revision: plan.revision,
            by,
            at_ms: now_ms(),
            note: note.map(|note| checked_text("`note`", &note, MAX_LINE_BYTES)).transpose()?,
            goal: plan.goal.clone(),
            steps: plan.steps.iter().map(|step| step.title.clone()).collect(),
        });
        plan.revisions.drain(..plan.revisions.len().saturating_sub(KEPT_REVISIONS));
        let mut plan = self.as_of_now(plan)?;
        self.save(&mut plan).map(|()| plan)
    }
}

fn limit(name: &str, value: u32, max: u32) -> Result<u32> {
    ensure!((1..=max).contains(&value), invalid(format!("`{name}` must be from 1 to {max}, not {value}")));
    Ok(value)
}
