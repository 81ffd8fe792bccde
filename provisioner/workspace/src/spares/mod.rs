//! Keeps sandboxes ready for new workspaces. Each is used once, and replaced in the background.

mod spare;

use std::collections::VecDeque;
use std::sync::{Arc, Once};
use std::time::Duration;

use anyhow::Result;
use napbox_config::Config;
use napbox_sandbox::backend::{Backend, Spec, Started};
use napbox_shared::WorkspaceId;
use napbox_store::Store;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Environments;
use crate::unassigned::Unassigned;
use spare::Spare;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Asks the task that keeps a spare to hand it over.
type Offer = oneshot::Sender<oneshot::Sender<Spare>>;

pub struct Spares {
    config: Arc<Config>,
    store: Store,
    environments: Arc<Environments>,
    offers: Mutex<VecDeque<Offer>>,
    filling: Once,
    closing: CancellationToken,
    tasks: TaskTracker,
}

impl Spares {
    pub fn new(config: Arc<Config>, store: Store, environments: Arc<Environments>) -> Arc<Self> {
        let (offers, closing, tasks) = Default::default();
        Arc::new(Self { config, store, environments, offers, filling: Once::new(), closing, tasks })
    }

    /// Removes the spares that a killed process left behind.
    pub async fn sweep(self: Arc<Self>) {
        Unassigned::sweep(&self.config, &self.store).await;
    }

    pub fn ready(&self) -> usize {
        self.offers.lock().iter().filter(|offer| !offer.is_closed()).count()
    }

    /// Returns once every spare is removed.
    pub async fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Starts keeping `pool.size` sandboxes ready for new workspaces, until `close`.
    pub fn fill(self: &Arc<Self>) {
        let size = self.config.pool.size;
        self.filling.call_once(|| {
            if size > 0 {
                self.tasks.spawn(self.clone().sweep());
            }
            (0..size).for_each(|_| drop(self.tasks.spawn(self.clone().keep_one_ready())));
        });
    }

    /// Takes a spare on `backend`, and assigns it to the workspace `id`.
    pub async fn take(&self, backend: &dyn Backend, spec: &Spec, id: &WorkspaceId) -> Result<Option<Started>> {
        loop {
            let Some(offer) = self.offers.lock().pop_front() else { return Ok(None) };
            let (wanted, handed) = oneshot::channel();
            offer.send(wanted).ok();
            if let Ok(spare) = handed.await {
                // Spawned, so that the spare is either assigned or removed even if the caller is cancelled.
                return self.tasks.spawn(spare.give_to(id.clone(), (backend.kind(), spec.prepared.clone()))).await?;
            }
        }
    }

    async fn keep_one_ready(self: Arc<Self>) {
        let mut pause = FIRST_PAUSE;
        while !self.closing.is_cancelled() {
            let failure = match Spare::start(&self.config, &self.store, &self.environments, &self.closing).await {
                Ok(spare) => self.offer(spare).await,
                Err(error) => Some(format!("{error:#}")),
            };
            let Some(failure) = failure.filter(|_| !self.closing.is_cancelled()) else {
                pause = FIRST_PAUSE;
                continue;
            };
            tracing::warn!("cannot keep a sandbox ready: {failure}");
            self.closing.run_until_cancelled(sleep(pause)).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// Offers `spare` until it is taken or ends. Returns its exit reason, or `None` if it was taken.
    async fn offer(&self, mut spare: Spare) -> Option<String> {
        let (offer, asked) = oneshot::channel();
        self.offers.lock().retain(|offer| !offer.is_closed());
        self.offers.lock().push_back(offer);
        let wanted = tokio::select! {
            biased;
            () = self.closing.cancelled() => None,
            () = spare.keep_alive() => None,
            wanted = asked => wanted.ok(),
        };
        match wanted {
            Some(wanted) => Some(wanted.send(spare).err()?.remove().await),
            None => Some(spare.remove().await),
        }
    }
}
