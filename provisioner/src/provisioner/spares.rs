//! Keeps sandboxes ready for new workspaces. Each is used once, and its place is filled in the background.

use std::collections::VecDeque;
use std::sync::Once;
use std::time::Duration;

use anyhow::Result;
use napbox_shared::names::WorkspaceId;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Provisioner;
use super::spare::Spare;
use crate::backend::{Backend, Started};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Asks the task that keeps a spare to hand it over.
type Offer = oneshot::Sender<oneshot::Sender<Spare>>;

pub struct Spares {
    offers: Mutex<VecDeque<Offer>>,
    filling: Once,
    closing: CancellationToken,
    keepers: TaskTracker,
}

impl Default for Spares {
    fn default() -> Self {
        Self {
            offers: Mutex::default(),
            filling: Once::new(),
            closing: CancellationToken::new(),
            keepers: TaskTracker::new(),
        }
    }
}

impl Spares {
    pub fn ready(&self) -> usize {
        self.offers.lock().iter().filter(|offer| !offer.is_closed()).count()
    }

    /// Returns when they are gone.
    pub async fn close(&self) {
        self.closing.cancel();
        self.keepers.close();
        self.keepers.wait().await;
    }
}

impl Provisioner {
    /// Begins to keep `pool.size` sandboxes ready for new workspaces, until [`shutdown`](Self::shutdown).
    pub fn fill_pool(&self) {
        let (spares, size) = (&self.0.spares, self.config().pool.size);
        spares.filling.call_once(|| {
            if size > 0 {
                spares.keepers.spawn(Spare::sweep(self.clone()));
            }
            (0..size).for_each(|_| drop(spares.keepers.spawn(self.clone().keep_one_ready())));
        });
    }

    /// A ready sandbox on `backend`, which from now on is that of the workspace `id`.
    pub(crate) async fn take_spare(&self, backend: &dyn Backend, id: &WorkspaceId) -> Result<Option<Started>> {
        loop {
            let Some(offer) = self.0.spares.offers.lock().pop_front() else { return Ok(None) };
            let (wanted, handed) = oneshot::channel();
            offer.send(wanted).ok();
            if let Ok(spare) = handed.await {
                // In a task of its own, so that it is either given or removed.
                return self.0.spares.keepers.spawn(spare.give_to(backend.kind(), id.clone())).await?;
            }
        }
    }

    async fn keep_one_ready(self) {
        let (spares, mut pause) = (&self.0.spares, FIRST_PAUSE);
        while !spares.closing.is_cancelled() {
            let failure = match Spare::start(&self, &spares.closing).await {
                Ok(spare) => self.offer(spare).await,
                Err(error) => Some(format!("{error:#}")),
            };
            let Some(failure) = failure.filter(|_| !spares.closing.is_cancelled()) else {
                pause = FIRST_PAUSE;
                continue;
            };
            tracing::warn!("cannot keep a sandbox ready: {failure}");
            spares.closing.run_until_cancelled(sleep(pause)).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// Says how it ended, unless it was handed over.
    async fn offer(&self, mut spare: Spare) -> Option<String> {
        let spares = &self.0.spares;
        let (offer, asked) = oneshot::channel();
        spares.offers.lock().retain(|offer| !offer.is_closed());
        spares.offers.lock().push_back(offer);
        let wanted = tokio::select! {
            biased;
            () = spares.closing.cancelled() => None,
            () = spare.keep_alive() => None,
            wanted = asked => wanted.ok(),
        };
        match wanted {
            Some(wanted) => Some(wanted.send(spare).err()?.remove().await),
            None => Some(spare.remove().await),
        }
    }
}
