//! Plans and missions, which share one record. A mission is a plan whose steps run by themselves, in order.

mod edit;
mod evidence;
mod job;
mod observation;
mod record;
mod rights;
mod runs;
mod schedule;
mod scheduler;
mod start;
mod steps;
mod transfer;
mod upgrade;
mod view;

use anyhow::{Result, bail};
use napbox_base::{ErrorKind, now_ms};
use napbox_shared::WorkspaceId;
use napbox_store::Documents;
use napbox_workspace::{Provisioner, Workspace};

use crate::documents;
pub use edit::Changes;
pub use evidence::Status;
pub use job::Job;
pub use record::{Author, Kind, Plan};
pub use runs::{ACTIVE, Trigger};
pub use schedule::parse_interval;
pub use scheduler::{run_scheduler, take_due_jobs};
pub use steps::{Action, StepDraft, can_run_missions, missions_run_commands};
pub use transfer::{is_own_shelf, sanitize};

const PLANS: &str = "plans";

/// One workspace's plans, within one transaction.
pub struct Plans<'a> {
    workspace: &'a Workspace,
    documents: &'a Documents<'a>,
}

pub async fn read<T: Send + 'static>(
    workspace: &Workspace,
    work: impl FnOnce(&Plans<'_>) -> Result<T> + Send + 'static,
) -> Result<T> {
    runs::end_abandoned(workspace).await?;
    let own = workspace.clone();
    documents::read(workspace, move |documents| work(&Plans { workspace: &own, documents })).await
}

pub async fn change<T: Send + 'static>(
    workspace: &Workspace,
    work: impl FnOnce(&Plans<'_>) -> Result<T> + Send + 'static,
) -> Result<T> {
    runs::end_abandoned(workspace).await?;
    let own = workspace.clone();
    documents::change(workspace, move |documents| work(&Plans { workspace: &own, documents })).await
}

/// In every workspace, those that have waited longest first.
pub async fn awaiting_approval(provisioner: &Provisioner) -> Result<Vec<(WorkspaceId, u32)>> {
    provisioner.store().due_documents(PLANS, i64::MAX, None).await
}

impl Plans<'_> {
    pub fn plan(&self, id: u32) -> Result<Plan> {
        let Some(plan) = self.documents.get(PLANS, id)? else {
            bail!(ErrorKind::NotFound.error(format!("there is no plan or mission {id}; `list` gives their ids")));
        };
        self.as_of_now(plan)
    }

    fn plans(&self) -> Result<Vec<Plan>> {
        self.documents.all(PLANS)?.into_iter().map(|plan| self.as_of_now(plan)).collect()
    }

    /// `require_approval` also applies to plans that were made before it was set.
    fn as_of_now(&self, mut plan: Plan) -> Result<Plan> {
        self.upgrade(&mut plan)?;
        plan.needs_approval |= self.workspace.config().companion.require_approval;
        Ok(plan)
    }

    fn save(&self, plan: &mut Plan) -> Result<()> {
        plan.updated_ms = now_ms();
        self.documents.put(PLANS, plan.id, plan)
    }
}
