//! Adds a job's end to the row of the call that started it.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use napbox_sandbox::Sandbox;
use napbox_shared::protocol::{CommandState, JobSummary, Request};
use napbox_store::RUNNING;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::Entry;
use crate::Site;

/// As many as a gateway lists. An older row goes on saying that its job was left running.
const MAX_ROWS: usize = 128;
/// A page waits no longer for a gateway or a database that hangs.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// A sleep is the last chance.
const MAX_LAST_WAIT: Duration = Duration::from_secs(10);

/// Each job's id and its row's `began_us`, oldest first. An [`Entry`] would bring back what a purge has erased.
#[derive(Default)]
pub struct JobRows(Mutex<VecDeque<(String, i64)>>);

impl JobRows {
    pub fn add(&self, job_id: &str, entry: &Entry) {
        let mut rows = self.0.lock();
        if rows.len() == MAX_ROWS {
            rows.pop_front();
        }
        rows.push_back((job_id.into(), entry.shared.began_us));
    }

    /// `is_stopping` if the jobs that still run are about to end with the sandbox.
    pub async fn update(&self, site: &Site, sandbox: &Sandbox, is_stopping: bool) {
        let wait = if is_stopping { MAX_LAST_WAIT } else { MAX_WAIT };
        if let Ok(Err(error)) = timeout(wait, self.try_update(site, sandbox, is_stopping)).await {
            tracing::debug!("cannot record how jobs ended: {error:#}");
        }
    }

    async fn try_update(&self, site: &Site, sandbox: &Sandbox, is_stopping: bool) -> Result<()> {
        let rows = self.0.lock().clone();
        let Some(awake) = sandbox.awake().filter(|_| !rows.is_empty()) else { return Ok(()) };
        let jobs: Vec<JobSummary> = awake.ask(&Request::ListJobs).await?;
        let store = &site.host.store;
        for (id, began_us) in rows {
            if let Some(JobSummary { state, .. }) = jobs.iter().find(|job| job.id == id) {
                if *state == CommandState::Running && !is_stopping {
                    continue;
                }
                store.flush_events().await?;
                match site.store().event(began_us).await? {
                    // The call's own end would replace it.
                    Some(event) if event.outcome == RUNNING => continue,
                    Some(_) => {
                        let (how, exit_code, has_failed) = ending(*state);
                        site.store().amend_event(began_us, format!("Job {id} {how}"), exit_code, has_failed).await?;
                    }
                    None => {}
                }
            }
            self.0.lock().retain(|(other, _)| *other != id);
        }
        Ok(())
    }
}

/// How it ended, its exit code, and whether that is a failure.
fn ending(state: CommandState) -> (String, Option<i32>, bool) {
    match state {
        CommandState::Running => ("ended with its sandbox".into(), None, false),
        CommandState::Cancelled => ("was killed".into(), None, true),
        CommandState::TimedOut => ("timed out".into(), None, true),
        CommandState::Exited(code) => (format!("exited with code {code}"), Some(code), code != 0),
    }
}
