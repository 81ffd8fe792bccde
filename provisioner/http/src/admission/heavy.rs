//! Keeps the work on a large message off the few threads that serve everybody.

use std::future::poll_fn;
use std::sync::atomic::Ordering;

use futures::FutureExt;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::{block_in_place, yield_now};

use super::Ticket;

/// Parsing this much takes about a millisecond, which is far more than handing a thread's other tasks over.
const HEAVY_BYTES: u64 = 512 << 10;

impl Ticket {
    /// Call it once the body has been read, which is light work.
    pub async fn weigh(&self, body_bytes: u64) {
        if body_bytes >= HEAVY_BYTES {
            self.mark_heavy();
            // The mark holds from the next poll.
            yield_now().await;
        }
    }

    /// For a request whose reply may be large.
    pub fn mark_heavy(&self) {
        self.0.is_heavy.store(true, Ordering::Relaxed);
    }

    /// Runs a part of the request. Once that is heavy, no other task waits while this computes.
    pub async fn run<T>(&self, mut work: impl Future<Output = T> + Unpin) -> T {
        let can_step_aside = || Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
        poll_fn(|context| match self.0.is_heavy.load(Ordering::Relaxed) && can_step_aside() {
            true => block_in_place(|| work.poll_unpin(context)),
            false => work.poll_unpin(context),
        })
        .await
    }
}
