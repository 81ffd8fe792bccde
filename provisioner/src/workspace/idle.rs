//! When a workspace's processes may be ended unasked, and ending them.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::join_all;
use napbox_mcp_config::Location;
use napbox_shared::mcp::upstream::{Server, ServerState};
use napbox_shared::protocol::Request;
use napbox_shared::protocol::exec::{CommandState, JobSummary};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::Workspace;
use super::events::EventKind;
use super::gate::Claim;

/// A gateway that takes longer to list its jobs counts as busy.
const JOBS_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a server's failure is kept in mind, so that a stateless client's next requests do not repeat the attempt.
const FAILURE_MEMORY: Duration = Duration::from_secs(60);

pub struct Idleness {
    last_use: Mutex<Instant>,
    /// Whether the last look found a job. It is locked during each look.
    had_job: tokio::sync::Mutex<bool>,
}

impl Default for Idleness {
    fn default() -> Self {
        Self { last_use: Mutex::new(Instant::now()), had_job: Default::default() }
    }
}

impl Workspace {
    pub(crate) fn last_use(&self) -> Instant {
        *self.0.idleness.last_use.lock()
    }

    pub(super) fn restart_idle_clock(&self) {
        *self.0.idleness.last_use.lock() = Instant::now();
    }

    pub(crate) fn has_running_servers(&self) -> bool {
        self.has_server(None, |server| matches!(server.state(), ServerState::Starting | ServerState::Running))
    }

    pub(super) fn has_processes(&self) -> bool {
        !self.0.sandbox.is_asleep() || self.has_running_servers()
    }

    /// Whether something would be lost if nobody held it.
    pub(crate) fn is_worth_keeping(&self) -> bool {
        self.has_processes()
            || (self.last_use().elapsed() < FAILURE_MEMORY
                && self.has_server(None, |server| matches!(server.state(), ServerState::Failed(_))))
    }

    /// Stops the sandbox and the servers, unless they are at work. A server on the host that is at work stays alone.
    pub(crate) async fn sleep_if_idle(&self) {
        let Ok(mut had_job) = self.0.idleness.had_job.try_lock() else { return };
        let since = self.last_use();
        if !self.0.gate.is_unused() || !self.has_processes() {
            return;
        }
        let has_job = self.has_running_job().await;
        if std::mem::replace(&mut *had_job, has_job) && !has_job {
            // The model gets the whole timeout to fetch the job's output.
            return self.restart_idle_clock();
        }
        if !has_job && let Some(claim) = self.claim_if_idle(since) {
            let servers = self.started_servers(None).into_iter().filter(|server| !is_at_work(server)).collect();
            self.stop(servers, Some(claim), "idle").await;
        }
    }

    /// Begins to stop the sandbox for the sake of another, unless it is at work. Tells whether it did.
    pub(crate) async fn give_way(&self) -> bool {
        let since = self.last_use();
        if !self.0.gate.is_unused() || self.0.sandbox.awake().is_none() || self.has_running_job().await {
            return false;
        }
        let Some(claim) = self.claim_if_idle(since) else { return false };
        let (workspace, servers) = (self.clone(), self.started_servers(Some(Location::Sandbox)));
        tokio::spawn(async move { workspace.stop(servers, Some(claim), "pool").await });
        true
    }

    /// Stops the servers and the sandbox, whatever they are doing.
    pub(super) async fn stop_processes(&self, reason: &str) {
        self.stop(self.started_servers(None), None, reason).await;
    }

    /// Servers go first, so that they can save their work and are not taken to have failed.
    async fn stop(&self, servers: Vec<Arc<Server>>, claim: Option<Claim>, reason: &str) {
        join_all(servers.iter().map(|server| server.stop())).await;
        let sandbox_id = self.sandbox_id();
        // Only a model that has used this sandbox can miss anything in it.
        let stopping = self.0.sandbox.sleep(self.0.noted_agent_code.load(Ordering::Relaxed));
        drop(claim);
        if let Some(sandbox_id) = sandbox_id {
            tracing::info!(workspace = %self.id(), sandbox_id, reason, "going to sleep");
            self.begin_event(EventKind::Sleep, reason).finish(true);
            self.note_sleep().await;
        }
        stopping.await;
    }

    /// `since` is the last use as it was before the jobs were looked at; a later one may have started another.
    fn claim_if_idle(&self, since: Instant) -> Option<Claim> {
        let claim = self.0.gate.claim_if_unused()?;
        let is_waking = self.0.sandbox.snapshot().state == crate::WorkspaceState::Waking;
        (self.last_use() == since && !is_waking && !self.has_server(Some(Location::Sandbox), is_at_work))
            .then_some(claim)
    }

    async fn has_running_job(&self) -> bool {
        let Some(awake) = self.0.sandbox.awake() else { return false };
        match timeout(JOBS_TIMEOUT, awake.ask::<Vec<JobSummary>>(&Request::ListJobs)).await {
            Ok(jobs) => jobs.is_ok_and(|jobs| jobs.iter().any(|job| job.state == CommandState::Running)),
            Err(_) => true,
        }
    }

    fn has_server(&self, location: Option<Location>, is_such: impl Fn(&Server) -> bool) -> bool {
        self.started_servers(location).iter().any(|server| is_such(server))
    }

    /// The servers at `location`, or anywhere, that may have been started.
    fn started_servers(&self, location: Option<Location>) -> Vec<Arc<Server>> {
        let mut servers = self.0.servers.get().map(|servers| servers.router.servers()).unwrap_or_default();
        if let Some(location) = location {
            servers.retain(|server| server.connector().is_relayed() == (location == Location::Sandbox));
        }
        servers
    }
}

fn is_at_work(server: &Server) -> bool {
    matches!(server.state(), ServerState::Starting) || server.has_subscribers()
}
