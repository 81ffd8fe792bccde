//! Starts the runs that schedules make due. A run is claimed in one transaction, so exactly one process gets it.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use napbox_base::now_ms;
use napbox_shared::{WorkspaceId, task};
use napbox_workspace::Provisioner;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::schedule::SCHEDULES;
use super::steps::check_toolsets;
use super::{Job, Plans};
use crate::lease::Lease;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
/// The turns that a replica takes at one look, in workspaces that have no holder.
const MAX_TAKEN: u32 = 16;
/// A scheduler's lease has this label, followed by its workspace if it keeps the schedules of only one.
const LABEL: &str = "schedules:";

/// Claims the runs that are due, in one workspace or in all.
pub async fn take_due_jobs(provisioner: &Provisioner, only: Option<&WorkspaceId>) -> Result<Vec<Job>> {
    check_toolsets(&provisioner.config())?;
    let mut jobs = Vec::new();
    for (id, mission) in due(provisioner, only).await? {
        jobs.extend(claim(provisioner, &id, mission).await.unwrap_or_default());
    }
    Ok(jobs)
}

/// Runs until the provisioner shuts down. A process without the tools leaves the schedules to one that has them.
pub async fn run_scheduler(provisioner: Provisioner, only: Option<WorkspaceId>) {
    let label = format!("{LABEL}{}", only.as_ref().map_or("", WorkspaceId::as_str));
    let (mut lease, mut has_failed) = (None, false);
    // A task for each, since in a cluster a claim may wait for its workspace's files.
    let mut starting = HashMap::<_, JoinHandle<()>>::new();
    while check_toolsets(&provisioner.config()).is_ok() && !provisioner.is_stopping() {
        if !lease.as_ref().is_some_and(Lease::is_in_place) && may_have_schedules(&provisioner, only.as_ref()).await {
            lease = Lease::take_labelled(&provisioner.config().state_dir, &label).ok();
        }
        starting.retain(|_, task| !task.is_finished());
        let found = due(&provisioner, only.as_ref()).await;
        let had_failed = std::mem::replace(&mut has_failed, found.is_err());
        if let (Err(error), false) = (&found, had_failed) {
            tracing::warn!("cannot look at the schedules: {error:#}");
        }
        for turn in found.unwrap_or_default() {
            starting.entry(turn.clone()).or_insert_with(|| task::spawn(start(provisioner.clone(), turn)));
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn due(provisioner: &Provisioner, only: Option<&WorkspaceId>) -> Result<Vec<(WorkspaceId, u32)>> {
    let host = provisioner.host();
    match &host.cluster {
        // While wakes wait here, further workspaces are left to the other replicas.
        Some(cluster) => cluster.due_documents(SCHEDULES, if host.pool.queued() == 0 { MAX_TAKEN } else { 0 }).await,
        None => provisioner.store().due_documents(SCHEDULES, now_ms(), only).await,
    }
}

async fn start(provisioner: Provisioner, (id, mission): (WorkspaceId, u32)) {
    match claim(&provisioner, &id, mission).await {
        Ok(job) => job.into_iter().for_each(|job| drop(task::spawn(job.run()))),
        Err(_) => sleep(PAUSE_AFTER_FAILURE).await,
    }
}

/// `None` if the turn is skipped, or is another process's. After a failure, which is logged, it is still due.
async fn claim(provisioner: &Provisioner, id: &WorkspaceId, mission: u32) -> Result<Option<Job>> {
    let claiming = async {
        let Some((workspace, _visit)) = provisioner.workspace_if_free(id.clone()).await? else { return Ok(None) };
        workspace.lifecycle.fetch_files().await?;
        if provisioner.is_stopping() {
            return Ok(None);
        }
        super::change(&workspace, move |plans| plans.claim_due_run(mission)).await
    };
    claiming.await.inspect_err(|error| tracing::warn!("cannot start mission {mission} of `{id}`: {error:#}"))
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
