//! Turns at the processor, so that one owner's large messages and archives never keep more than half of the cores busy.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};
use std::thread::available_parallelism;

use napbox_shared::task;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use crate::admission::{Account, Tenant};
use crate::{block_on, blocking};

/// Parsing this much takes about a millisecond, which is far more than a turn costs.
pub const HEAVY_BYTES: u64 = 512 << 10;

static SHARE: LazyLock<usize> = LazyLock::new(|| available_parallelism().map_or(1, |cores| cores.get().div_ceil(2)));
/// Only owners that have a turn or wait for one are alive.
static OWNERS: LazyLock<Mutex<HashMap<Account, Weak<Semaphore>>>> = LazyLock::new(Mutex::default);

/// Whoever has one must not wait for anything that needs another.
pub type Turn = OwnedSemaphorePermit;

pub async fn turn(tenant: &Tenant) -> Turn {
    turns_of(tenant.owner()).acquire_owned().await.expect("nothing closes the semaphore")
}

/// Runs `work` on `bytes`, in a turn if they are many. It blocks.
pub fn compute_here<T>(tenant: &Tenant, bytes: u64, work: impl FnOnce() -> T) -> T {
    let _turn = (bytes >= HEAVY_BYTES).then(|| block_on(turn(tenant)));
    work()
}

fn turns_of(owner: &Account) -> Arc<Semaphore> {
    let mut owners = OWNERS.lock();
    owners.get(owner).and_then(Weak::upgrade).unwrap_or_else(|| {
        let turns = Arc::new(Semaphore::new(*SHARE));
        owners.retain(|_, turns| turns.strong_count() > 0);
        owners.insert(owner.clone(), Arc::downgrade(&turns));
        turns
    })
}

/// Runs `work` in a turn, on a thread that may block.
pub async fn compute<T: Send + 'static>(
    tenant: Tenant,
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    // In a task of its own, since the caller may need a turn in order to be polled.
    let computing = task::spawn(async move {
        let turn = turn(&tenant).await;
        blocking(move || {
            let _turn = turn;
            work()
        })
        .await
    });
    AbortOnDropHandle::new(computing).await?
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use super::*;

    #[test]
    fn an_owner_gets_half_of_the_cores_and_another_never_waits_for_it() {
        let turn_of = |workspace: &str, owner| {
            let tenant = Tenant::new(&workspace.parse().unwrap(), owner);
            let asked = pin!(turn(&tenant)).poll(&mut Context::from_waker(Waker::noop()));
            if let Poll::Ready(turn) = asked { Some(turn) } else { None }
        };
        let half = available_parallelism().unwrap().get().div_ceil(2);
        let mut held: Vec<_> = (0..half).map(|_| turn_of("a", Some("ada")).unwrap()).collect();

        assert!(turn_of("b", Some("ada")).is_none());
        assert!(turn_of("c", None).is_some());
        held.pop();
        assert!(turn_of("b", Some("ada")).is_some());
    }
}
