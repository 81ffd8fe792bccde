//! A plan as it is stored, and the facts that follow from it.

use std::fmt;

use napbox_store::Document;
use napbox_workspace::Owner;
use serde::{Deserialize, Serialize};

use super::evidence::{Status, Step};
use super::runs::RunState;

pub const FORMAT: u32 = 1;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Plan,
    Mission,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Author {
    Agent,
    Operator,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    /// 0 in the records of 0.1.0.
    #[serde(default)]
    pub format: u32,
    pub id: u32,
    pub kind: Kind,
    pub parent_id: Option<u32>,
    pub goal: String,
    pub constraints: Vec<String>,
    /// The revision that last changed the goal or the constraints.
    #[serde(default)]
    pub goal_revision: u32,
    /// The agent cannot change the goal and constraints of such a plan.
    pub is_operators: bool,
    /// The agent cannot change the limits of such a plan, or delete it.
    #[serde(default)]
    pub was_edited_by_operator: bool,
    pub max_steps: u32,
    pub max_iterations: u32,
    pub iterations: u32,
    pub steps: Vec<Step>,
    /// The latest steps that a revision took out while they were failing.
    #[serde(default)]
    pub dropped_failures: Vec<Step>,
    /// Whose projects its steps run in.
    pub projects: Owner,
    pub last_step_id: u32,
    pub revision: u32,
    pub revisions: Vec<Revision>,
    pub needs_approval: bool,
    pub approved_revision: Option<u32>,
    pub last_outcome: Option<RunState>,
    pub reflection: Option<Reflection>,
    pub created_ms: i64,
    pub updated_ms: i64,
}

#[derive(Serialize, Deserialize)]
pub struct Revision {
    pub revision: u32,
    pub by: Author,
    pub at_ms: i64,
    pub note: Option<String>,
    pub goal: String,
    pub steps: Vec<String>,
}

/// The agent's summary, with the facts at the time it was written.
#[derive(Serialize, Deserialize)]
pub struct Reflection {
    pub outcome: String,
    pub notes: Option<String>,
    pub facts: Facts,
    pub revision: u32,
    pub at_ms: i64,
}

/// The ids of the steps, by what is known of them.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub passed: Vec<u32>,
    pub failed: Vec<u32>,
    pub claimed_without_a_run: Vec<u32>,
    pub open: Vec<u32>,
}

impl Document for Plan {
    fn due_ms(&self) -> Option<i64> {
        self.awaits_approval().then_some(self.updated_ms)
    }
}

impl Plan {
    pub fn is_approved(&self) -> bool {
        self.approved_revision == Some(self.revision)
    }

    pub fn awaits_approval(&self) -> bool {
        self.needs_approval && !self.is_approved() && !self.steps.is_empty()
    }

    pub fn facts(&self) -> Facts {
        let mut facts = Facts::default();
        for step in &self.steps {
            let group = match (step.status, step.evidence) {
                (Status::Completed, Some(_)) => &mut facts.passed,
                (Status::Completed, None) => &mut facts.claimed_without_a_run,
                (Status::Failed, _) => &mut facts.failed,
                (Status::Pending | Status::InProgress | Status::Stopped | Status::Interrupted, _) => &mut facts.open,
            };
            group.push(step.id);
        }
        facts
    }

    /// Its state while no run is under way.
    pub fn idle_state(&self) -> &'static str {
        let all_are = |status| self.steps.iter().all(|step| step.status == status && step.claim.is_none());
        let has = |status| self.steps.iter().any(|step| step.status == status);
        // A mission can also be cut short between two steps.
        match self.last_outcome.filter(|_| self.kind == Kind::Mission) {
            _ if self.steps.is_empty() => "draft",
            _ if self.awaits_approval() => "awaiting_approval",
            _ if has(Status::Failed) => "failed",
            _ if has(Status::Interrupted) => "interrupted",
            _ if has(Status::Stopped) => "stopped",
            _ if all_are(Status::Completed) && self.steps.iter().all(|step| step.evidence.is_some()) => "done",
            _ if all_are(Status::Completed) => "claimed_done",
            _ if all_are(Status::Pending) => "planned",
            Some(RunState::Interrupted) => "interrupted",
            Some(RunState::Stopped) => "stopped",
            _ => "in_progress",
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", if self.kind == Kind::Mission { "mission" } else { "plan" }, self.id)
    }
}
