//! The cap on awake sandboxes, and the queue of those that wait for a place.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use super::Provisioner;
use crate::config::PoolConfig;
use crate::open_files;

/// Pipes and locks, for a sandbox and for a server on the host beside it.
const FILES_PER_SANDBOX: u64 = 12;
const OTHER_FILES: u64 = 128;
/// How often the head of the queue looks for a sandbox that has become idle.
const LOOK_AGAIN: Duration = Duration::from_millis(25);
/// How long it waits for one sandbox to stop before it tries another.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);
pub const SHUT_DOWN: &str = "napbox is shutting down; call again once it is back";

pub struct Pool {
    places: Arc<Semaphore>,
    queued: AtomicUsize,
    /// Held by the head of the queue, and handed on in the order of arrival.
    turn: Mutex<()>,
    files_reserved: Once,
}

/// The right to run one sandbox.
pub type Place = OwnedSemaphorePermit;

/// Counts as queued until it is dropped.
struct Waiter(Provisioner);

impl Pool {
    pub fn new(config: &PoolConfig) -> Self {
        let places = Arc::new(Semaphore::new(config.max_awake));
        Self { places, queued: AtomicUsize::new(0), turn: Mutex::new(()), files_reserved: Once::new() }
    }

    pub fn free_places(&self) -> usize {
        self.places.available_permits()
    }

    pub fn queued(&self) -> usize {
        self.queued.load(Ordering::SeqCst)
    }

    pub fn close(&self) {
        self.places.close();
    }

    pub fn is_closed(&self) -> bool {
        self.places.is_closed()
    }
}

impl Provisioner {
    /// Takes a free place or joins the queue, unless that is full.
    pub(crate) fn ask_for_place(&self) -> Result<BoxFuture<'static, Result<Place>>> {
        let (pool, &PoolConfig { max_awake, max_queued, .. }) = (self.pool(), &self.config().pool);
        ensure!(!pool.is_closed(), SHUT_DOWN);
        pool.files_reserved.call_once(|| {
            open_files::reserve(max_awake as u64 * FILES_PER_SANDBOX + OTHER_FILES);
        });
        if pool.queued() == 0
            && let Ok(place) = pool.places.clone().try_acquire_owned()
        {
            return Ok(async { Ok(place) }.boxed());
        }
        let ahead = pool.queued.fetch_add(1, Ordering::SeqCst);
        let waiter = Waiter(self.clone());
        if ahead >= max_queued {
            self.counters().count_refusal();
            return Err(anyhow!(
                "all {max_awake} sandboxes are in use and the queue of {max_queued} is full; try again later, or \
                 raise `max_awake` or `max_queued` under [pool]"
            ));
        }
        Ok(waiter.wait().boxed())
    }
}

impl Waiter {
    async fn wait(self) -> Result<Place> {
        let (pool, config) = (self.0.pool(), self.0.config());
        let waiting = async {
            let _turn = pool.turn.lock().await;
            loop {
                if let Ok(place) = pool.places.clone().try_acquire_owned() {
                    return Ok(place);
                }
                let pause = if self.0.make_room().await { STOP_TIMEOUT } else { LOOK_AGAIN };
                tokio::select! {
                    place = pool.places.clone().acquire_owned() => return place.context(SHUT_DOWN),
                    () = sleep(pause) => {}
                }
            }
        };
        timeout(config.sandbox.timeout, waiting).await.unwrap_or_else(|_| {
            self.0.counters().count_refusal();
            Err(anyhow!(
                "all {} sandboxes were in use for {}; try again later, or raise `max_awake` under [pool]",
                config.pool.max_awake,
                humantime::format_duration(config.sandbox.timeout)
            ))
        })
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.0.pool().queued.fetch_sub(1, Ordering::SeqCst);
    }
}
