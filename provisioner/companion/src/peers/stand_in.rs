//! Takes the place of a stdio server that has ended, with its configuration, so that its work can still be reviewed.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use napbox_base::{blocking, now_ms};
use napbox_config::Invocation;
use napbox_http::Peer;
use napbox_shared::{WorkspaceId, task};
use napbox_workspace::{Owner, Provisioner, Workspace};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::{Instant, sleep};

use super::cards;
use super::door::{Door, RoutesOf};

/// For one that is not asked for, and whose sandbox sleeps.
const KEPT_FOR: Duration = Duration::from_secs(600);
const KEPT_FOR_LISTS: usize = 16;
/// How often one that is awake looks for a stdio server.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// With when each was last asked for. A process has one dashboard at most.
static STAND_INS: Mutex<BTreeMap<WorkspaceId, (Arc<StandIn>, Instant)>> = Mutex::const_new(BTreeMap::new());

pub struct StandIn {
    pub workspace: Workspace,
    invocation: Invocation,
    door: OnceCell<Door>,
}

impl StandIn {
    /// `None` unless a stdio server was the last to wake the workspace.
    pub async fn of(provisioner: &Provisioner, id: &WorkspaceId) -> Result<Option<Arc<Self>>> {
        Self::find(provisioner, id, usize::MAX).await
    }

    /// For a list, which may ask for thousands. Past a few, a new one is not kept.
    pub async fn briefly(provisioner: &Provisioner, id: &WorkspaceId) -> Result<Option<Arc<Self>>> {
        Self::find(provisioner, id, KEPT_FOR_LISTS).await
    }

    async fn find(provisioner: &Provisioner, id: &WorkspaceId, most_kept: usize) -> Result<Option<Arc<Self>>> {
        let site = provisioner.workspace(id.clone()).site.clone();
        let invocation = blocking(move || site.last_stdio_server()).await?;
        let mut stand_ins = STAND_INS.lock().await;
        // Dropping one does not end what it has begun, such as a mission's run.
        stand_ins.retain(|_, (it, asked)| asked.elapsed() < KEPT_FOR || !it.workspace.lifecycle.sandbox.is_asleep());
        if let Some((known, asked)) =
            stand_ins.get_mut(id).filter(|(it, _)| Some(&it.invocation) == invocation.as_ref())
        {
            *asked = Instant::now();
            return Ok(Some(known.clone()));
        }
        if let Some((outdated, _)) = stand_ins.remove(id) {
            task::spawn(async move { outdated.workspace.provisioner.shutdown().await });
        }
        let Some(invocation) = invocation else { return Ok(None) };
        let (loaded, own) = (invocation.clone(), provisioner.config());
        let config = blocking(move || loaded.load(&own.state_dir)).await;
        let config = config.context("cannot read the configuration of its last server")?;
        let workspace = Provisioner::new(config, Owner::Operator, provisioner.extensions()).workspace(id.clone());
        let new = Arc::new(Self { workspace, invocation, door: OnceCell::new() });
        if stand_ins.len() < most_kept {
            stand_ins.insert(id.clone(), (new.clone(), Instant::now()));
            task::spawn(give_way(Arc::downgrade(&new)));
        }
        Ok(Some(new))
    }

    pub async fn peer(&self, routes_of: RoutesOf) -> Result<Peer> {
        Ok(self.door.get_or_try_init(|| Door::open(&self.workspace, routes_of, now_ms())).await?.peer.clone())
    }
}

/// Once a stdio server is back, the page shows that server's sandbox, and the stand-in's would stay awake unseen.
async fn give_way(stand_in: Weak<StandIn>) {
    loop {
        sleep(LOOK_INTERVAL).await;
        let Some(workspace) = stand_in.upgrade().map(|it| it.workspace.clone()) else { return };
        if workspace.lifecycle.sandbox.is_asleep() {
            continue;
        }
        let cards = cards(&workspace.provisioner).await.unwrap_or_default();
        let is_served = cards.iter().any(|card| card.has_client && card.workspace == *workspace.id());
        if is_served && !workspace.has_running_job().await && workspace.site.gate.is_unused() {
            workspace.close().await;
        }
    }
}

pub async fn shut_down_stand_ins() {
    let stand_ins = mem::take(&mut *STAND_INS.lock().await);
    for (stand_in, _) in stand_ins.into_values() {
        stand_in.workspace.provisioner.shutdown().await;
    }
}
