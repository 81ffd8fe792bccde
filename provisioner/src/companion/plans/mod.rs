//! Plans and missions, which share one record. A mission is a plan whose steps run by themselves, in order.

mod edit;
mod job;
mod record;
mod runs;
mod schedule;
mod steps;
mod transfer;
mod view;

use anyhow::{Result, bail};
use napbox_shared::names::WorkspaceId;

pub use edit::Changes;
pub use job::Job;
pub use record::{Author, Kind, Plan, Status};
pub use runs::{ACTIVE, Trigger};
pub use schedule::{keep_schedules, parse_interval, take_due_jobs};
pub use steps::{Action, StepDraft};
pub use transfer::{admit, is_own_shelf};

use crate::clock::now_ms;
use crate::store::Documents;
use crate::{ErrorKind, Provisioner, Workspace};

const PLANS: &str = "plans";

/// One workspace's plans, within one transaction.
pub struct Desk<'a> {
    workspace: &'a Workspace,
    documents: &'a Documents<'a>,
}

pub fn look<T>(workspace: &Workspace, work: impl FnOnce(&Desk<'_>) -> Result<T>) -> Result<T> {
    runs::end_abandoned(workspace)?;
    super::read(workspace, |documents| work(&Desk { workspace, documents }))
}

pub fn change<T>(workspace: &Workspace, work: impl FnOnce(&Desk<'_>) -> Result<T>) -> Result<T> {
    runs::end_abandoned(workspace)?;
    super::change(workspace, |documents| work(&Desk { workspace, documents }))
}

/// In every workspace, those that have waited longest first.
pub fn awaiting_approval(provisioner: &Provisioner) -> Result<Vec<(WorkspaceId, u32)>> {
    provisioner.store().due_documents(PLANS, i64::MAX, None)
}

impl Desk<'_> {
    pub fn plan(&self, id: u32) -> Result<Plan> {
        let Some(plan) = self.documents.get(PLANS, id)? else {
            bail!(ErrorKind::NotFound.error(format!("there is no plan or mission {id}; `list` gives their ids")));
        };
        Ok(self.under_policy(plan))
    }

    fn plans(&self) -> Result<Vec<Plan>> {
        Ok(self.documents.all(PLANS)?.into_iter().map(|plan| self.under_policy(plan)).collect())
    }

    /// The setting also holds for plans that are older than it.
    fn under_policy(&self, mut plan: Plan) -> Plan {
        plan.needs_approval |= self.workspace.provisioner().config().companion.require_approval;
        plan
    }

    fn save(&self, plan: &mut Plan) -> Result<()> {
        plan.updated_ms = now_ms();
        self.documents.put(PLANS, plan.id, plan)
    }
}
