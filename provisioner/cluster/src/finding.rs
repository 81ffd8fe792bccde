//! Finds a workspace's holder, and becomes that if there is none.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use napbox_base::{ErrorKind, now_ms};
use napbox_history::Timeline;
use napbox_shared::{WorkspaceId, task};
use napbox_store::cluster::{Ending, MARGIN, Replica, SLEEPING_TERM};
use tokio::time::{Instant, sleep};

use crate::snapshot::Snapshot;
use crate::{Cluster, Holding, Visit};

const POLL: Duration = Duration::from_millis(100);
/// A holder that is asked to let go stops a sandbox and stores its files.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(30);

pub enum Found {
    Here(Visit),
    Elsewhere(Replica),
    /// Its holder does not answer, and its lease has not run out. Ask again after [`Cluster::wait_for_holder`].
    Silent,
}

impl Cluster {
    /// For a request. While this replica is leaving, another is to take a workspace that has no holder.
    pub async fn find(self: &Arc<Self>, id: &WorkspaceId) -> Result<Found> {
        self.find_or_take(id, !self.leaving.is_cancelled()).await
    }

    /// `None` if another replica holds it.
    pub async fn take_if_free(self: &Arc<Self>, id: &WorkspaceId) -> Result<Option<Visit>> {
        Ok(if let Found::Here(visit) = self.find(id).await? { Some(visit) } else { None })
    }

    /// The documents of `shelf` that this replica is to attend to now. Up to `max_free` are of workspaces without a holder.
    pub async fn due_documents(&self, shelf: &'static str, max_free: u32) -> Result<Vec<(WorkspaceId, u32)>> {
        let Ok(own) = self.own() else { return Ok(Vec::new()) };
        self.store.due_documents_for(own.id.clone(), (shelf, now_ms()), max_free).await
    }

    /// Has any other holder let go, which ends its sandbox.
    pub async fn take(self: &Arc<Self>, id: &WorkspaceId) -> Result<Visit> {
        let began = Instant::now();
        loop {
            if let Found::Here(visit) = self.find_or_take(id, true).await? {
                return Ok(visit);
            }
            self.store.of(id).ask_holder_to_let_go().await?;
            self.wait_for_holder(id, began).await?;
        }
    }

    /// Pauses between two looks. Fails if the first was at `began`, and so long ago that any lease would have run out.
    pub async fn wait_for_holder(&self, id: &WorkspaceId, began: Instant) -> Result<()> {
        if began.elapsed() > self.term.saturating_add(MARGIN + HANDOVER_TIMEOUT) {
            bail!(ErrorKind::Unavailable.error(format!(
                "the replica that holds the workspace `{id}` neither answers nor lets go of it; try again later"
            )));
        }
        sleep(POLL.max(began.elapsed() / 16).min(5 * POLL)).await;
        Ok(())
    }

    /// Returns once `holder` has been silent for so long that it holds the workspace no more.
    pub async fn loss_of(&self, holder: &Replica, id: &WorkspaceId) {
        loop {
            sleep(5 * POLL).await;
            if self.is_silent(holder)
                && let Ok(now) = self.store.of(id).holder().await
                && now.is_none_or(|now| now.id != holder.id)
            {
                return;
            }
        }
    }

    async fn find_or_take(self: &Arc<Self>, id: &WorkspaceId, may_take: bool) -> Result<Found> {
        let own = self.own()?;
        loop {
            if let Some(holding) = self.holding(id) {
                self.confirm().await?;
                match holding.visit().await {
                    Some(visit) => return Ok(Found::Here(visit)),
                    None => continue,
                }
            }
            match self.store.of(id).holder().await?.filter(|holder| holder.id != own.id) {
                Some(holder) if self.is_silent(&holder) => return Ok(Found::Silent),
                Some(holder) => return Ok(Found::Elsewhere(holder)),
                None if self.holding(id).is_some() => continue,
                None => {}
            }
            if !may_take && let Some(other) = self.store.staying_replica(own.id.clone()).await? {
                return Ok(Found::Elsewhere(other));
            }
            // Spawned, since a lease that is taken must be known here even if the caller has left.
            if !task::spawn(self.clone().take_lease(id.clone())).await?? {
                return Ok(Found::Silent);
            }
        }
    }

    /// False if it is not to be had yet.
    pub(crate) async fn take_lease(self: Arc<Self>, id: WorkspaceId) -> Result<bool> {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&id) as usize;
        let _turn = self.turns[hash % self.turns.len()].lock().await;
        if self.holding(&id).is_some() {
            return Ok(true);
        }
        if self.left.is_cancelled() {
            bail!(ErrorKind::Unavailable.error("this replica is stopping; send the request again"));
        }
        // Otherwise the lease would have run out from the start.
        self.confirm().await?;
        let (mut store, began) = (self.store.of(&id), Instant::now());
        // After an outage of the database every replica looks silent, and each gets time to renew.
        let may_oust = self.renewed.borrow().unbroken_for() > SLEEPING_TERM + MARGIN;
        let Some(grant) = store.take_lease(self.own()?.id.clone(), may_oust).await? else { return Ok(false) };
        if grant.ending == Ending::WithSandbox {
            tracing::warn!(workspace = %id, "taken over from a replica that has failed");
        }
        let snapshot =
            Snapshot::new(self.storage.clone(), &id, store.folders().root, Timeline::new(&self.history, &id));
        let mut holdings = self.holdings.lock();
        let taking_time = began.elapsed();
        if self.renewed.borrow().unbroken_for() < taking_time {
            store.forget_lease();
            return Ok(false);
        }
        holdings.insert(id, Holding::new(store, grant, snapshot));
        Ok(true)
    }
}
