//! Starts the runs that schedules make due. A run is claimed in one transaction, so exactly one process gets it.

use std::time::Duration;

use anyhow::Result;
use napbox_base::now_ms;
use napbox_shared::{WorkspaceId, task};
use napbox_workspace::Provisioner;

use super::schedule::SCHEDULES;
use super::steps::check_toolsets;
use super::{Job, Plans};
use crate::lease::Lease;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A scheduler's lease has this label, followed by its workspace if it keeps the schedules of only one.
const LABEL: &str = "schedules:";

/// Claims the runs that are due, in one workspace or in all.
pub async fn take_due_jobs(provisioner: &Provisioner, only: Option<&WorkspaceId>) -> Result<Vec<Job>> {
    check_toolsets(&provisioner.config())?;
    let due = provisioner.store().due_documents(SCHEDULES, now_ms(), only).await?;
    let mut jobs = Vec::new();
    for (id, mission) in due {
        let claiming = async {
            // Another replica starts those of the workspaces that it holds.
            let Some((workspace, _visit)) = provisioner.workspace_if_free(id.clone()).await? else { return Ok(None) };
            super::change(&workspace, move |plans| plans.claim_due_run(mission)).await
        };
        match claiming.await {
            Ok(job) => jobs.extend(job),
            Err(error) => tracing::warn!("cannot start mission {mission} of `{id}`: {error:#}"),
        }
    }
    Ok(jobs)
}

/// Runs until the provisioner shuts down. A process without the tools leaves the schedules to one that has them.
pub async fn run_scheduler(provisioner: Provisioner, only: Option<WorkspaceId>) {
    let label = format!("{LABEL}{}", only.as_ref().map_or("", WorkspaceId::as_str));
    let (mut lease, mut has_failed) = (None, false);
    while check_toolsets(&provisioner.config()).is_ok() && !provisioner.is_stopping() {
        if !lease.as_ref().is_some_and(Lease::is_in_place) && may_have_schedules(&provisioner, only.as_ref()).await {
            lease = Lease::take_labelled(&provisioner.config().state_dir, &label).ok();
        }
        let jobs = take_due_jobs(&provisioner, only.as_ref()).await;
        let had_failed = std::mem::replace(&mut has_failed, jobs.is_err());
        match jobs {
            Ok(jobs) => jobs.into_iter().for_each(|job| drop(task::spawn(job.run()))),
            Err(_) if had_failed => {}
            Err(error) => tracing::warn!("cannot look at the schedules: {error:#}"),
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// A server that has stored nothing makes no folder.
async fn may_have_schedules(provisioner: &Provisioner, only: Option<&WorkspaceId>) -> bool {
    match only {
        Some(id) => provisioner.store().of(id).record().await.is_ok_and(|record| record.is_some()),
        None => provisioner.config().state_dir.exists(),
    }
}

impl Plans<'_> {
    /// Whether a running process keeps this workspace's schedules.
    pub fn has_scheduler(&self) -> bool {
        let labels = Lease::held_labels(&self.workspace.config().state_dir);
        let mut scopes = labels.iter().filter_map(|label| label.strip_prefix(LABEL));
        scopes.any(|only| only.is_empty() || only == self.workspace.id().as_str())
    }
}
