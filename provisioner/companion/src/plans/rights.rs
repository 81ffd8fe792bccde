//! What the agent may not do to a plan, and what the operator may not do unawares.

use anyhow::{Result, ensure};
use napbox_config::Config;

use super::{Changes, Plan};
use crate::conflict;

pub fn check_agents_changes(plan: &Plan, changes: &Changes) -> Result<()> {
    ensure!(
        !(plan.is_operators && changes.alter_goal_of(plan)),
        "the operator set the goal and constraints of {plan}; revise its steps alone, or ask the user to change them"
    );
    for (new, old) in [(changes.max_steps, plan.max_steps), (changes.max_iterations, plan.max_iterations)] {
        let new = new.unwrap_or(old);
        ensure!(new <= old, "only the operator can raise the limits of {plan}; ask the user to, in the dashboard");
        ensure!(
            new == old || !plan.was_edited_by_operator,
            "the operator set the limits of {plan}; leave them out, or ask the user to change them"
        );
    }
    ensure!(
        !plan.needs_approval || changes.needs_approval != Some(false),
        "only the operator can waive the approval of {plan}"
    );
    Ok(())
}

pub fn check_agents_deletion(plan: &Plan) -> Result<()> {
    ensure!(!plan.was_edited_by_operator, "{plan} is the operator's, who alone can delete it");
    ensure!(!plan.needs_approval, "{plan} is under the operator's approval, so only the operator can delete it");
    Ok(())
}

pub fn check_operators_changes(plan: &Plan, changes: &Changes, config: &Config) -> Result<()> {
    let is_unseen = changes.seen_revision.is_some_and(|seen| seen < plan.goal_revision);
    let changed = format!(
        "the goal or constraints of {plan} were changed meanwhile, to {:?} with {:?}; save again to replace them",
        plan.goal, plan.constraints
    );
    ensure!(!(is_unseen && changes.alter_goal_of(plan)), conflict(changed));
    let required = "`require_approval` under [companion] makes every plan and mission need approval; leave that on";
    ensure!(!config.companion.require_approval || changes.needs_approval != Some(false), conflict(required));
    Ok(())
}
