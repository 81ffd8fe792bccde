//! Runs the history's collections in the background, one at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use napbox_base::blocking;
use napbox_history::Store;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// A collection reads every workspace's history. After one that takes longer than this, the next rests ten times as long.
const QUICK: Duration = Duration::from_millis(500);
const MAX_WAIT: Duration = Duration::from_secs(5);

pub struct Collector {
    pub store: Store,
    /// Locked by the collection that is under way or next.
    rest_until: Mutex<Instant>,
    is_queued: AtomicBool,
    is_slow: AtomicBool,
    tasks: TaskTracker,
    closing: CancellationToken,
}

impl Collector {
    pub fn new(store: Store) -> Arc<Self> {
        let (is_queued, is_slow, tasks, closing) = Default::default();
        Arc::new(Self { store, rest_until: Mutex::new(Instant::now()), is_queued, is_slow, tasks, closing })
    }

    pub fn start_if_due(self: &Arc<Self>) {
        if self.store.is_collection_due() && !self.is_queued.swap(true, Ordering::SeqCst) {
            self.tasks.spawn(self.clone().collect());
        }
    }

    /// Also waits for it, unless the store is so large that this would hold the caller up.
    pub async fn run_if_due(self: &Arc<Self>) {
        if self.is_slow.load(Ordering::Relaxed) {
            self.start_if_due();
        } else if self.store.is_collection_due() {
            timeout(MAX_WAIT, self.tasks.spawn(self.clone().collect())).await.ok();
        }
    }

    /// Finishes what is due.
    pub async fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    async fn collect(self: Arc<Self>) {
        let mut rest_until = self.rest_until.lock().await;
        self.closing.run_until_cancelled(sleep_until(*rest_until)).await;
        self.is_queued.store(false, Ordering::SeqCst);
        let (store, began) = (self.store.clone(), Instant::now());
        if !store.is_collection_due() {
            return;
        }
        if let Err(error) = blocking(move || store.collect()).await {
            tracing::warn!("cannot clear up the history: {error:#}");
        }
        let is_slow = began.elapsed() > QUICK;
        self.is_slow.store(is_slow, Ordering::Relaxed);
        *rest_until = Instant::now() + if is_slow { 10 * began.elapsed() } else { Duration::ZERO };
    }
}
