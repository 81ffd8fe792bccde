//! A replica's upkeep of the workspaces that it holds: storing what jobs write, and letting go.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::{StreamExt, stream};
use napbox_cluster::{Cluster, Holding, Visit, Wish};
use napbox_shared::{WorkspaceId, task};
use tokio::time::{Instant, sleep};

use super::{Provisioner, Workspace};
use crate::pool::Member;

const TICK: Duration = Duration::from_millis(200);
/// Between two looks at an idle sandbox's files, and at least this many times as long as the last took.
const REST: (Duration, u32) = (Duration::from_secs(2), 4);
/// A sleeping workspace stays, so that a conversation's next turn finds its files here.
const KEPT_FOR: Duration = Duration::from_secs(600);
const MAX_KEPT: usize = 4096;
const HANDED_OVER_AT_ONCE: usize = 256;
/// For a workspace that someone else is letting go of.
const LAST_CHANCE: Duration = Duration::from_secs(15);

/// Whether to let go of a workspace, if it sleeps. Asked in the order of their last use, each takes of the `room`.
fn is_spare(rank: usize, unvisited: Option<Duration>, bytes: u64, room: &mut Option<u64>) -> bool {
    *room = room.and_then(|room| room.checked_sub(bytes));
    let is_surplus = rank >= MAX_KEPT || (room.is_none() && bytes > 0 && rank > 0);
    unvisited.is_some_and(|time| time > KEPT_FOR || (is_surplus && time > TICK))
}

impl Provisioner {
    /// `None` if another replica holds it. On one machine it is always here.
    pub async fn workspace_if_free(&self, id: WorkspaceId) -> Result<Option<(Workspace, Option<Visit>)>> {
        let Some(cluster) = &self.host().cluster else { return Ok(Some((self.workspace(id), None))) };
        Ok(cluster.take_if_free(&id).await?.map(|visit| (self.workspace(id), Some(visit))))
    }

    /// Whether it has begun to shut down, or to hand over.
    pub fn is_stopping(&self) -> bool {
        let host = self.host();
        host.pool.is_closed() || host.cluster.as_ref().is_some_and(|cluster| cluster.leaving.is_cancelled())
    }

    /// Has another replica that holds it let go, which ends its sandbox.
    pub(super) async fn take_workspace(&self, id: WorkspaceId) -> Result<(Workspace, Option<Visit>)> {
        let Some(cluster) = &self.host().cluster else { return Ok((self.workspace(id), None)) };
        cluster.take(&id).await.map(|visit| (self.workspace(id), Some(visit)))
    }

    /// Runs for as long as the process.
    pub async fn tend_holdings(self, cluster: Arc<Cluster>) {
        loop {
            sleep(TICK).await;
            let mut holdings: Vec<_> = cluster.holdings().into_iter().map(|it| (it.unvisited_for(), it)).collect();
            holdings.sort_by_key(|(unvisited, holding)| (!holding.is_marked_awake(), *unvisited));
            // Half, so that the history need not drop checkpoints for the sake of workspaces that are not in use.
            let mut room = Some(self.config().history.max_size / 2);
            for (rank, (unvisited, holding)) in holdings.into_iter().enumerate() {
                if cluster.has_lapsed() || holding.is_lost() {
                    self.stop_sandbox_of(&holding);
                }
                let is_spare = is_spare(rank, unvisited, holding.bytes(), &mut room);
                let is_due = is_spare
                    || holding.is_lost()
                    || holding.wish() != Wish::None
                    || holding.is_marked_awake()
                    || holding.is_unsaved()
                    || (unvisited.is_some() && !holding.is_known_to_exist());
                if is_due && !cluster.leaving.is_cancelled() && !holding.is_tended.swap(true, Ordering::SeqCst) {
                    task::spawn(self.clone().tend(cluster.clone(), holding, is_spare));
                }
            }
        }
    }

    /// Lets go of every workspace: each at a moment when it has no call, or else after this `time`.
    pub async fn hand_over(self, cluster: Arc<Cluster>, time: Duration) {
        cluster.leaving.cancel();
        let began = Instant::now();
        // A request that was under way may have taken another.
        loop {
            let holdings = cluster.holdings();
            // The sleeping ones first, since they take no time.
            let (awake, asleep): (Vec<_>, Vec<_>) = holdings.into_iter().partition(|it| it.is_marked_awake());
            let each =
                stream::iter(asleep.into_iter().chain(awake)).for_each_concurrent(HANDED_OVER_AT_ONCE, |holding| {
                    let workspace = self.workspace(holding.store.id().clone());
                    workspace.hand_over(cluster.clone(), holding, began, time)
                });
            each.await;
            if cluster.holdings().is_empty() || began.elapsed() >= time {
                return;
            }
            sleep(TICK / 20).await;
        }
    }

    /// At once, whatever its upkeep is waiting for.
    fn stop_sandbox_of(&self, holding: &Arc<Holding>) {
        let workspace = self.0.registry.held(holding.store.id()).filter(|workspace| workspace.is_of(holding));
        if let Some(workspace) = workspace.filter(|workspace| workspace.lifecycle.sandbox.is_running()) {
            drop(workspace.lifecycle.sandbox.sleep(true));
            tracing::warn!(workspace = %workspace.id(), "its lease has run out, so its sandbox is stopped");
            task::spawn(async move { workspace.stop_processes("lease").await });
        }
    }

    async fn tend(self, cluster: Arc<Cluster>, holding: Arc<Holding>, is_spare: bool) {
        let _done = scopeguard::guard((), |()| holding.is_tended.store(false, Ordering::SeqCst));
        let (id, had_failed) = (holding.store.id(), holding.has_failed());
        let began = Instant::now();
        let tending = async {
            let is_due = holding.is_lost() || holding.wish() != Wish::None || holding.is_unsaved();
            let is_spare = is_spare || (!is_due && !holding.exists().await?);
            if !is_due && !is_spare && !holding.is_marked_awake() {
                return Ok(());
            }
            let workspace = self.workspace(id.clone());
            if workspace.is_of(&holding) { workspace.tend(&cluster, &holding, is_spare).await } else { Ok(()) }
        };
        if let Err(error) = tending.await {
            if !had_failed && !cluster.has_lapsed() {
                tracing::warn!("cannot store the workspace `{id}`: {error:#}");
            }
            let is_outage = holding.is_cut_off() || !holding.has_failed();
            sleep(if is_outage { REST.0 / 2 } else { REST.0.max(began.elapsed() * REST.1) }).await;
        }
    }
}

impl Workspace {
    /// For work that goes on after its request. The workspace stays on this replica meanwhile.
    pub fn extend_visit(&self) -> Option<Visit> {
        self.site.holding.as_ref().map(Holding::extend_visit)
    }

    /// False in a cluster unless this handle was made while this replica held it.
    pub fn is_here(&self) -> bool {
        self.site.check_held().is_ok()
    }

    fn is_of(&self, holding: &Arc<Holding>) -> bool {
        self.site.holding.as_ref().is_some_and(|own| Arc::ptr_eq(own, holding))
    }

    async fn hand_over(self, cluster: Arc<Cluster>, holding: Arc<Holding>, began: Instant, time: Duration) {
        while self.is_of(&holding) && !holding.has_gone() {
            // A call that runs may need the next request, such as the answer to its question.
            holding.drain(time / 3);
            let is_late = began.elapsed() >= time;
            let failure = match self.let_go(&cluster, &holding, is_late).await {
                Ok(true) => return,
                Ok(false) if began.elapsed() < time.saturating_add(LAST_CHANCE) => None,
                Ok(false) => Some(anyhow!("it is still in use")),
                Err(error) => Some(error),
            };
            if let Some(error) = failure.as_ref().filter(|_| is_late) {
                return tracing::warn!("cannot hand over the workspace `{}`: {error:#}", self.id());
            }
            sleep(if failure.is_some() { TICK } else { TICK / 20 }).await;
        }
    }

    async fn tend(&self, cluster: &Cluster, holding: &Arc<Holding>, is_spare: bool) -> Result<()> {
        let is_forced = holding.is_lost() || holding.wish() == Wish::LetGo;
        if (is_forced || is_spare && !self.has_processes()) && self.let_go(cluster, holding, is_forced).await? {
            return Ok(());
        }
        if holding.wish() == Wish::SleepIfIdle {
            self.0.clone().evict_if_idle().await;
            holding.dismiss_wish_to_sleep().await?;
        }
        // A call stores its own changes when it ends.
        if self.site.gate.is_unused() && holding.is_rested() {
            let began = Instant::now();
            self.lifecycle.save().await?;
            holding.rest_while_awake(REST.0.max(began.elapsed() * REST.1));
        }
        Ok(())
    }

    /// Returns false if it is in use, unless that `is_forced`, which interrupts its calls.
    async fn let_go(&self, cluster: &Cluster, holding: &Arc<Holding>, is_forced: bool) -> Result<bool> {
        let gate = &self.site.gate;
        let departure = (is_forced || gate.is_unused()).then(|| holding.begin_leaving(is_forced));
        let Some(_departure) = departure.flatten() else { return Ok(false) };
        if !holding.is_lost() {
            // It is an operation, which would wait for the claim.
            self.lifecycle.measure_files_if_due().await;
        }
        let claim = if is_forced { gate.claim().await } else { gate.claim_if_unused() };
        if claim.is_none() && !holding.is_lost() {
            return Ok(false);
        }
        self.stop_processes("handover").await;
        if !holding.is_lost() {
            self.lifecycle.save().await.context("cannot store its files")?;
            cluster.store.flush_events().await?;
        }
        self.site.host.gauges.forget(self.id());
        cluster.release(holding).await;
        self.provisioner.0.registry.forget(self.id(), holding);
        self.site.host.collector.start_if_due();
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_keeps_4096_workspaces_for_ten_minutes_within_their_room() {
        let ago = |ms| Some(Duration::from_millis(ms));
        assert_eq!([4095, 4096].map(|rank| is_spare(rank, ago(1000), 0, &mut Some(0))), [false, true]);
        assert_eq!([600_000, 600_001].map(|ms| is_spare(0, ago(ms), 0, &mut Some(0))), [false, true]);
        let mut room = Some(10);
        assert_eq!([6, 4, 1].map(|bytes| is_spare(1, ago(1000), bytes, &mut room)), [false, false, true]);
        assert!(!is_spare(0, ago(1000), 1, &mut room), "the last used stays, however large");
        assert!(!is_spare(4096, None, 1, &mut room), "one with a request stays");
    }
}
