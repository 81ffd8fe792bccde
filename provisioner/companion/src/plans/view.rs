//! Plans as the agent and the dashboard read them.

use anyhow::Result;
use serde_json::{Value, json};

use super::runs::{ACTIVITY, Run, shelf_of};
use super::{Kind, Plan, Plans};

impl Plans<'_> {
    pub fn summaries(&self, kind: Option<Kind>) -> Result<Vec<Value>> {
        let plans = self.plans()?.into_iter().rev().filter(|plan| kind.is_none_or(|kind| kind == plan.kind));
        plans.map(|plan| self.summary(&plan)).collect()
    }

    pub fn summary(&self, plan: &Plan) -> Result<Value> {
        Ok(json!({
            "id": plan.id,
            "kind": plan.kind,
            "goal": plan.goal,
            "state": if self.active_run(plan.id)?.is_some() { "running" } else { plan.idle_state() },
            "facts": plan.facts(),
            "dropped_failure_count": plan.dropped_failures.len(),
            "parent_id": plan.parent_id,
            "schedule": self.schedule_of(plan.id)?,
            "updated_ms": plan.updated_ms,
        }))
    }

    /// Everything about a plan except its history.
    pub fn detail(&self, id: u32) -> Result<Value> {
        let plan = self.plan(id)?;
        let more = [
            ("constraints", json!(plan.constraints)),
            ("steps", json!(plan.steps)),
            ("dropped_failures", json!(plan.dropped_failures)),
            ("revision", json!(plan.revision)),
            ("needs_approval", json!(plan.needs_approval)),
            ("approved", json!(plan.is_approved())),
            ("set_by_operator", json!(plan.is_operators)),
            ("max_steps", json!(plan.max_steps)),
            ("max_iterations", json!(plan.max_iterations)),
            ("iterations", json!(plan.iterations)),
            ("reflection", json!(plan.reflection)),
            ("last_run", json!(self.documents.latest::<Run>(&shelf_of(id), 1)?.first())),
        ];
        let mut detail = self.summary(&plan)?;
        more.into_iter().for_each(|(name, value)| detail[name] = value);
        if let Some(reflection) = &plan.reflection {
            let is_outdated = reflection.revision != plan.revision || reflection.facts != plan.facts();
            detail["reflection"]["outdated"] = is_outdated.into();
        }
        Ok(detail)
    }

    /// Its latest runs and its revisions, the newest first.
    pub fn history(&self, id: u32, limit: u32) -> Result<Value> {
        let revisions: Vec<_> = self.plan(id)?.revisions.into_iter().rev().collect();
        let shelf = shelf_of(id);
        let runs = self.documents.latest::<Run>(&shelf, limit)?;
        let total = self.documents.count(&shelf)?;
        Ok(json!({ "runs": runs, "runs_kept": total, "revisions": revisions }))
    }

    /// The runs of all missions that have ended lately, the newest first and without their steps.
    pub fn activity(&self, limit: u32) -> Result<Value> {
        Ok(json!(self.documents.latest::<Run>(ACTIVITY, limit)?))
    }

    /// Its ancestors, nearest first, and all descendants of its root. A parent is always older than its children.
    pub fn lineage(&self, id: u32) -> Result<Value> {
        let mut ancestors = Vec::new();
        let mut root = self.plan(id)?;
        while let Some(parent_id) = root.parent_id {
            ancestors.push(parent_id);
            root = self.plan(parent_id)?;
        }
        let mut members = Vec::new();
        let mut family = Vec::new();
        let mut children = Vec::new();
        for plan in self.plans()? {
            if plan.id == root.id || plan.parent_id.is_some_and(|parent| members.contains(&parent)) {
                members.push(plan.id);
                family.push(self.summary(&plan)?);
                children.extend((plan.parent_id == Some(id)).then_some(plan.id));
            }
        }
        Ok(json!({ "id": id, "root_id": root.id, "ancestors": ancestors, "children": children, "family": family }))
    }
}
