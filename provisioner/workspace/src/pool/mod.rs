//! The cap on awake sandboxes, and the queue of those that wait for a slot.

mod running;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::FutureExt;
use futures::future::BoxFuture;
use napbox_base::open_files;
use napbox_config::{Config, PoolConfig};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

pub use running::Member;
use running::Running;

/// File descriptors for the pipes and locks of one sandbox and one host server.
const FILES_PER_SANDBOX: u64 = 12;
const OTHER_FILES: u64 = 128;
/// How often the head of the queue looks for a sandbox that has become idle.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// How long the head of the queue waits for an evicted sandbox to stop before it evicts another.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);
pub const SHUT_DOWN: &str = "napbox is shutting down; call again once it is back";

pub struct Pool {
    limits: Limits,
    slots: Arc<Semaphore>,
    queued: AtomicUsize,
    /// Counts the starts that got no slot.
    pub refusals: AtomicU64,
    /// Held by the head of the queue. The mutex is fair, so the queue is first in, first out.
    turn: Mutex<()>,
    files_reserved: Once,
    running: Running,
}

#[derive(Clone, Copy)]
pub struct Limits {
    max_awake: usize,
    max_queued: usize,
    queue_timeout: Duration,
    idle_timeout: Option<Duration>,
}

/// The right to run one sandbox.
pub type Slot = OwnedSemaphorePermit;

impl From<&Config> for Limits {
    fn from(config: &Config) -> Self {
        let PoolConfig { max_awake, max_queued, .. } = config.pool;
        let idle_timeout = config.workspace.idle_timeout;
        Self { max_awake, max_queued, queue_timeout: config.sandbox.timeout, idle_timeout }
    }
}

impl Pool {
    pub fn new(limits: Limits) -> Arc<Self> {
        let (queued, refusals, turn, running) = Default::default();
        let slots = Semaphore::new(limits.max_awake).into();
        Arc::new(Self { limits, slots, queued, refusals, turn, files_reserved: Once::new(), running })
    }

    pub fn free_slots(&self) -> usize {
        self.slots.available_permits()
    }

    pub fn taken_slots(&self) -> usize {
        self.limits.max_awake - self.free_slots()
    }

    pub fn queued(&self) -> usize {
        self.queued.load(Ordering::SeqCst)
    }

    pub fn close(&self) {
        self.slots.close();
    }

    pub fn is_closed(&self) -> bool {
        self.slots.is_closed()
    }

    /// Takes a free slot or joins the queue, unless that is full.
    pub fn ask_for_slot(self: &Arc<Self>) -> Result<BoxFuture<'static, Result<Slot>>> {
        let Limits { max_awake, max_queued, .. } = self.limits;
        ensure!(!self.is_closed(), SHUT_DOWN);
        self.files_reserved.call_once(|| {
            open_files::reserve(max_awake as u64 * FILES_PER_SANDBOX + OTHER_FILES);
        });
        if self.queued() == 0
            && let Ok(slot) = self.slots.clone().try_acquire_owned()
        {
            return Ok(async { Ok(slot) }.boxed());
        }
        let ahead = self.queued.fetch_add(1, Ordering::SeqCst);
        let pool = scopeguard::guard(self.clone(), |pool| _ = pool.queued.fetch_sub(1, Ordering::SeqCst));
        if ahead >= max_queued {
            self.refusals.fetch_add(1, Ordering::Relaxed);
            return Err(anyhow!(
                "all {max_awake} sandboxes are in use and the queue of {max_queued} is full; try again later, or \
                 raise `max_awake` or `max_queued` under [pool]"
            ));
        }
        Ok(async move { pool.wait_for_slot().await }.boxed())
    }

    async fn wait_for_slot(&self) -> Result<Slot> {
        let Limits { max_awake, queue_timeout, .. } = self.limits;
        let waiting = async {
            let _turn = self.turn.lock().await;
            loop {
                if let Ok(slot) = self.slots.clone().try_acquire_owned() {
                    return Ok(slot);
                }
                let pause = if self.make_room().await { STOP_TIMEOUT } else { POLL_INTERVAL };
                tokio::select! {
                    slot = self.slots.clone().acquire_owned() => return slot.context(SHUT_DOWN),
                    () = sleep(pause) => {}
                }
            }
        };
        timeout(queue_timeout, waiting).await.unwrap_or_else(|_| {
            self.refusals.fetch_add(1, Ordering::Relaxed);
            Err(anyhow!(
                "all {max_awake} sandboxes were in use for {}; try again later, or raise `max_awake` under [pool]",
                humantime::format_duration(queue_timeout)
            ))
        })
    }
}
