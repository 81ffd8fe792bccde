//! Corrects a plan of format 0 as it is read. There any command judged a step, a claim replaced a run's verdict, and a
//! step that was cut short had failed. Its runs tell what really happened.

use anyhow::Result;

use super::record::FORMAT;
use super::runs::{Run, shelf_of};
use super::{Kind, Plan, Plans, Status};

impl Plans<'_> {
    pub(super) fn upgrade(&self, plan: &mut Plan) -> Result<()> {
        if std::mem::replace(&mut plan.format, FORMAT) == FORMAT {
            return Ok(());
        }
        plan.was_edited_by_operator |= plan.is_operators;
        if plan.kind == Kind::Mission {
            // Only its last run can have left a step failed.
            let cut_short = plan.last_outcome.and_then(|state| state.of_unfinished_step());
            for step in plan.steps.iter_mut().filter(|step| step.status == Status::Failed) {
                step.status = cut_short.unwrap_or(step.status);
            }
            return Ok(());
        }
        let runs: Vec<Run> = self.documents.all(&shelf_of(plan.id))?;
        for step in &mut plan.steps {
            let id = step.id;
            let attempts = runs.iter().filter_map(|run| Some((run, run.steps.iter().find(|it| it.step == id)?)));
            let mut attempts = attempts.peekable();
            if attempts.peek().is_none() {
                continue;
            }
            let claim = step.evidence.is_none().then_some(step.status);
            step.reopen();
            for (run, attempt) in attempts {
                if step.is_judged_by(&attempt.action) {
                    step.judge(run.id, &attempt.action, attempt.status(run.state));
                }
            }
            claim.into_iter().for_each(|status| step.mark(status));
        }
        Ok(())
    }
}
