//! Decides whether a workspace is idle, and stops its processes. The timer is in `pool::running`.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::join_all;
use napbox_base::blocking;
use napbox_mcp_config::Location;
use napbox_sandbox::WorkspaceState;
use napbox_shared::WorkspaceId;
use napbox_shared::mcp::upstream::{Server, ServerState};
use napbox_shared::protocol::{CommandState, JobSummary, Request};
use napbox_shared::task;
use tokio::time::{Instant, timeout};

use super::Parts;
use crate::gate::Claim;
use crate::pool::Member;

/// A gateway that takes longer to list its jobs counts as busy.
const JOBS_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a server's failure is remembered, so that a stateless client's next requests do not repeat the attempt.
const FAILURE_MEMORY: Duration = Duration::from_secs(60);
const GAVE_WAY: &str = "Note: the sandbox's jobs were ended because others were waiting for a sandbox, and this \
    workspace's owner had more than its share of them awake. Start again any job that you still need.";

#[async_trait]
impl Member for Parts {
    fn id(&self) -> &WorkspaceId {
        self.site.id()
    }

    fn last_use(&self) -> Instant {
        self.lifecycle.last_use()
    }

    fn has_only_host_servers(&self) -> bool {
        self.lifecycle.sandbox.is_asleep() && self.has_running_servers()
    }

    fn must_stay_in_memory(&self) -> bool {
        self.has_processes()
            || (self.last_use().elapsed() < FAILURE_MEMORY
                && self.has_server(None, |server| matches!(server.state(), ServerState::Failed(_))))
    }

    async fn sleep_if_idle(self: Arc<Self>) {
        let Ok(mut had_job) = self.had_job.try_lock() else { return };
        let since = self.last_use();
        if !self.site.gate.is_unused() || !self.has_processes() {
            return;
        }
        let has_job = self.has_running_job().await;
        if std::mem::replace(&mut *had_job, has_job) && !has_job {
            // The model gets the whole timeout to fetch the job's output.
            return self.lifecycle.restart_idle_clock();
        }
        if !has_job && let Some(claim) = self.claim_if_idle(since) {
            let servers: Vec<_> = self.servers.started(None).into_iter().filter(|server| !is_busy(server)).collect();
            if servers.iter().any(|server| server.has_a_task_ended_since(since)) {
                // The client gets the whole timeout to fetch the task's result.
                return self.lifecycle.restart_idle_clock();
            }
            self.stop(servers, Some(claim), "idle").await;
        }
    }

    async fn evict_if_idle(self: Arc<Self>) -> bool {
        let since = self.last_use();
        if !self.site.gate.is_unused() || self.lifecycle.sandbox.awake().is_none() || self.has_running_job().await {
            return false;
        }
        let Some(claim) = self.claim_if_idle(since) else { return false };
        let servers = self.servers.started(Some(Location::Sandbox));
        task::spawn(async move { self.stop(servers, Some(claim), "pool").await });
        true
    }

    fn evict_despite_jobs(self: Arc<Self>) -> bool {
        let Some(claim) = self.lifecycle.sandbox.awake().and_then(|_| self.site.gate.claim_if_unused()) else {
            return false;
        };
        task::spawn(async move {
            let site = self.site.clone();
            if let Err(error) = blocking(move || site.tell_model(GAVE_WAY)).await {
                tracing::warn!("cannot tell the model of `{}` why its jobs ended: {error:#}", self.id());
            }
            self.stop(self.servers.started(Some(Location::Sandbox)), Some(claim), "share").await;
        });
        true
    }
}

impl Parts {
    fn has_running_servers(&self) -> bool {
        self.has_server(None, |server| matches!(server.state(), ServerState::Starting | ServerState::Running))
    }

    pub(super) fn has_processes(&self) -> bool {
        !self.lifecycle.sandbox.is_asleep() || self.has_running_servers()
    }

    /// Stops the servers and the sandbox, whatever they are doing.
    pub(super) async fn stop_processes(&self, reason: &str) {
        self.stop(self.servers.started(None), None, reason).await;
    }

    /// Servers stop first, so that they can save their work and are not reported as failed.
    async fn stop(&self, servers: Vec<Arc<Server>>, claim: Option<Claim>, reason: &str) {
        self.job_rows.update(&self.site, &self.lifecycle.sandbox, true).boxed().await;
        join_all(servers.iter().map(|server| server.stop())).await;
        self.lifecycle.sleep(claim, reason).await;
        self.servers.store_failures().await;
    }

    /// `since` is the last use before the jobs were listed. A later use may have started another job.
    fn claim_if_idle(&self, since: Instant) -> Option<Claim> {
        let claim = self.site.gate.claim_if_unused()?;
        let is_waking = self.lifecycle.sandbox.snapshot().state == WorkspaceState::Waking;
        (self.last_use() == since && !is_waking && !self.has_server(Some(Location::Sandbox), is_busy)).then_some(claim)
    }

    /// In this process's sandbox.
    pub async fn has_running_job(&self) -> bool {
        let Some(awake) = self.lifecycle.sandbox.awake() else { return false };
        match timeout(JOBS_TIMEOUT, awake.ask::<Vec<JobSummary>>(&Request::ListJobs)).await {
            Ok(jobs) => jobs.is_ok_and(|jobs| jobs.iter().any(|job| job.state == CommandState::Running)),
            Err(_) => true,
        }
    }

    fn has_server(&self, location: Option<Location>, is_such: impl Fn(&Server) -> bool) -> bool {
        self.servers.started(location).iter().any(|server| is_such(server))
    }
}

fn is_busy(server: &Server) -> bool {
    matches!(server.state(), ServerState::Starting) || server.has_subscribers() || server.has_running_tasks()
}
