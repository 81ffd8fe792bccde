//! Destroys the workspaces that nobody uses any more, and clears up after crashes.

use std::time::Duration;

use anyhow::Result;
use napbox_shared::names::WorkspaceId;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::Provisioner;
use crate::blocking::blocking;
use crate::disk::folder_names;
use crate::store::{Unused, remove_tree};
use crate::{Error, ErrorKind};

const SHORTEST_SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_SWEEP_INTERVAL: Duration = Duration::from_secs(3600);

/// What [`Provisioner::prune`] did.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Pruned {
    /// The workspaces that it destroyed.
    pub destroyed: Vec<WorkspaceId>,
    /// Why it could not destroy or clear up others.
    pub failures: Vec<Error>,
}

impl Provisioner {
    /// Destroys the workspaces that were last used longer ago than `older_than`, and removes what crashes left behind.
    /// A workspace that is awake or in use stays.
    ///
    /// With `None` it destroys those that are past both this configuration's `delete_after` and that of the
    /// configuration under which they were last used. If either has none, the workspace stays.
    pub async fn prune(&self, older_than: Option<Duration>) -> Result<Pruned, Error> {
        let unused = older_than.map_or(Unused::PastDeleteAfter(self.config().workspace.delete_after), Unused::For);
        super::spare::Spare::sweep(self.clone()).await;
        let provisioner = self.clone();
        let survey = blocking(move || {
            let failures = provisioner.remove_leftovers();
            Ok((failures, provisioner.store().workspaces_to_prune(unused)?))
        });
        let (failures, candidates) = survey.await?;
        let mut pruned = Pruned { destroyed: Vec::new(), failures };
        for id in candidates {
            match self.workspace(id.clone()).destroy_if(unused).await {
                Ok(true) => pruned.destroyed.push(id),
                Ok(false) => {}
                Err(error) => pruned.failures.push(error.into()),
            }
        }
        Ok(pruned)
    }

    /// Prunes now and then, if `delete_after` is set.
    pub(crate) async fn prune_regularly(self) {
        let Some(delete_after) = self.config().workspace.delete_after else { return };
        loop {
            for failure in self.prune(None).await.map_or_else(|error| vec![error], |pruned| pruned.failures) {
                tracing::warn!("{failure}");
            }
            tokio::time::sleep((delete_after / 4).clamp(SHORTEST_SWEEP_INTERVAL, LONGEST_SWEEP_INTERVAL)).await;
        }
    }

    fn remove_leftovers(&self) -> Vec<Error> {
        let state_dir = &self.config().state_dir;
        let trials =
            folder_names::<String>(state_dir).into_iter().filter(|name| is_abandoned_trial(name)).map(|name| {
                let path = state_dir.join(name);
                remove_tree(&path)
                    .map_err(|error| ErrorKind::Other.error(format!("cannot remove {}: {error}", path.display())))
            });
        let ids = folder_names(&self.store().workspaces_folder()).into_iter();
        let workspaces = ids.map(|id| Ok(self.workspace(id).remove_leftovers()?));
        trials.chain(workspaces).filter_map(Result::err).collect()
    }
}

/// Whether this is the folder of a `napbox doctor` that was killed.
fn is_abandoned_trial(name: &str) -> bool {
    let process = name.strip_prefix("doctor-").and_then(|id| id.parse::<i32>().ok()).filter(|id| *id > 0);
    process.and_then(Pid::from_raw).is_some_and(|process| test_kill_process(process) == Err(Errno::SRCH))
}
