//! The cap on awake sandboxes, and the queue of those that wait for a slot.

mod running;
mod slots;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::FutureExt;
use futures::future::BoxFuture;
use napbox_base::admission::{Account, Budget, Tenant};
use napbox_base::open_files;
use napbox_config::{Config, PoolConfig};
use napbox_shared::WorkspaceId;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

pub use running::Member;
use running::Running;
use slots::{Slots, Standing};

/// File descriptors for the pipes and locks of one sandbox and one host server.
const FILES_PER_SANDBOX: u64 = 12;
const OTHER_FILES: u64 = 128;
/// How often the head of the queue looks for a sandbox that has become idle.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// How long the head of the queue waits for an evicted sandbox to stop before it evicts another.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);
/// How long it waits for that before it ends anyone's jobs.
const SLOW_STOP_TIMEOUT: Duration = Duration::from_secs(15);
pub const SHUT_DOWN: &str = "napbox is shutting down; call again once it is back";

pub struct Pool {
    limits: Limits,
    slots: watch::Sender<Slots>,
    queue: Arc<Budget>,
    /// Counts the starts that got no slot.
    pub refusals: AtomicU64,
    files_reserved: Once,
    running: Running,
}

#[derive(Clone, Copy)]
pub struct Limits {
    max_awake: usize,
    max_awake_per_owner: usize,
    max_queued: usize,
    queue_timeout: Duration,
    idle_timeout: Option<Duration>,
}

/// The right to run one sandbox, or a place in the queue for that.
pub struct Slot {
    pool: Arc<Pool>,
    number: u64,
    owner: Account,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.pool.slots.send_modify(|slots| slots.leave(self.number, &self.owner));
    }
}

impl From<&Config> for Limits {
    fn from(config: &Config) -> Self {
        let PoolConfig { max_awake, max_awake_per_owner, max_queued, .. } = config.pool;
        let idle_timeout = config.workspace.idle_timeout;
        Self { max_awake, max_awake_per_owner, max_queued, queue_timeout: config.sandbox.timeout, idle_timeout }
    }
}

impl Pool {
    pub fn new(limits: Limits) -> Arc<Self> {
        let (refusals, running) = Default::default();
        let slots = watch::Sender::new(Slots::new(limits.max_awake, limits.max_awake_per_owner));
        let advice = "raise `max_awake` or `max_queued` under [pool]";
        let queue = Budget::new(limits.max_queued as u64, "places in the queue for a sandbox", advice);
        Arc::new(Self { limits, slots, queue, refusals, files_reserved: Once::new(), running })
    }

    pub fn free_slots(&self) -> usize {
        self.slots.borrow().free
    }

    pub fn taken_slots(&self) -> usize {
        self.limits.max_awake - self.free_slots()
    }

    pub fn queued(&self) -> usize {
        self.slots.borrow().queued()
    }

    pub fn close(&self) {
        self.slots.send_modify(|slots| slots.is_closed = true);
    }

    pub fn is_closed(&self) -> bool {
        self.slots.borrow().is_closed
    }

    /// Takes a free slot or joins the queue, unless the tenant has no room in that.
    pub fn ask_for_slot(
        self: &Arc<Self>,
        id: &WorkspaceId,
        tenant: &Tenant,
    ) -> Result<BoxFuture<'static, Result<Slot>>> {
        let Limits { max_awake, queue_timeout, .. } = self.limits;
        ensure!(!self.is_closed(), SHUT_DOWN);
        self.files_reserved.call_once(|| {
            open_files::reserve(max_awake as u64 * FILES_PER_SANDBOX + OTHER_FILES);
        });
        let mut slot = Slot { pool: self.clone(), number: 0, owner: tenant.owner().clone() };
        self.slots.send_modify(|slots| slot.number = slots.join(id, &slot.owner));
        if slot.standing() == Standing::Granted {
            return Ok(async { Ok(slot) }.boxed());
        }
        let place = self.queue.take(tenant, 1).map_err(|shortage| self.queue.refusal(shortage));
        let place = place.inspect_err(|_| _ = self.refusals.fetch_add(1, Ordering::Relaxed));
        let place = place.with_context(|| format!("{} are in use", slot.wanted().0))?;
        Ok(Box::pin(async move {
            let _place = place;
            let Ok(outcome) = timeout(queue_timeout, slot.wait()).await else {
                slot.pool.refusals.fetch_add(1, Ordering::Relaxed);
                let ((wanted, key), time) = (slot.wanted(), humantime::format_duration(queue_timeout));
                return Err(anyhow!("{wanted} were in use for {time}; try again later, or raise `{key}` under [pool]"));
            };
            outcome.map(|()| slot)
        }))
    }
}

impl Slot {
    fn standing(&self) -> Standing {
        self.pool.slots.borrow().standing(self.number, &self.owner)
    }

    /// What it waits for, and the setting that limits those.
    fn wanted(&self) -> (String, &'static str) {
        let Limits { max_awake, max_awake_per_owner, .. } = self.pool.limits;
        match max_awake_per_owner < max_awake && self.pool.slots.borrow().is_at_cap(&self.owner) {
            true => (format!("all of its owner's {max_awake_per_owner} sandboxes"), "max_awake_per_owner"),
            false => (format!("all {max_awake} sandboxes"), "max_awake"),
        }
    }

    async fn granted(&self) {
        let is_granted = |slots: &Slots| slots.standing(self.number, &self.owner) == Standing::Granted;
        self.pool.slots.subscribe().wait_for(is_granted).await.ok();
    }

    async fn make_room(&self, standing: Standing, may_end_jobs: bool) -> bool {
        if standing == Standing::NextOfItsOwner {
            let own = self.pool.slots.borrow().workspaces_of(&self.owner);
            return self.pool.evict_idle(Some(&own)).await;
        }
        self.pool.make_room(&self.owner, may_end_jobs).await
    }

    /// Waits until it is granted, and makes room whenever it is next.
    async fn wait(&self) -> Result<()> {
        let pool = &self.pool;
        let mut changes = pool.slots.subscribe();
        let (mut next_look, mut may_end_jobs_at) = (Instant::now(), Instant::now());
        loop {
            changes.mark_unchanged();
            ensure!(!pool.is_closed(), SHUT_DOWN);
            let standing = self.standing();
            if standing == Standing::Granted {
                return Ok(());
            }
            if standing != Standing::Behind && Instant::now() >= next_look {
                let is_stopping = tokio::select! {
                    biased;
                    () = self.granted() => return Ok(()),
                    is_stopping = self.make_room(standing, Instant::now() >= may_end_jobs_at) => is_stopping,
                };
                next_look = Instant::now() + if is_stopping { STOP_TIMEOUT } else { POLL_INTERVAL };
                if is_stopping {
                    may_end_jobs_at = Instant::now() + SLOW_STOP_TIMEOUT;
                }
            }
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep_until(next_look), if standing != Standing::Behind => {}
            }
        }
    }
}
