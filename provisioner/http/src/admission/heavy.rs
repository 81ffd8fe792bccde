//! Keeps the work on a large message off the few threads that serve everybody, and within its owner's cores.

use std::future::poll_fn;
use std::sync::atomic::Ordering;
use std::task::ready;

use futures::FutureExt;
use napbox_base::cores::{self, HEAVY_BYTES};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::{block_in_place, yield_now};

use super::Ticket;

impl Ticket {
    /// Call it before a message is parsed or written out.
    pub async fn weigh(&self, bytes: u64) {
        if bytes >= HEAVY_BYTES {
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
        let mut waiting = None;
        poll_fn(|context| {
            if !(self.0.is_heavy.load(Ordering::Relaxed) && can_step_aside()) {
                return work.poll_unpin(context);
            }
            let turn = self.tenant().map(|tenant| waiting.get_or_insert_with(|| cores::turn(tenant).boxed()));
            let _turn = match turn {
                Some(turn) => Some(ready!(turn.poll_unpin(context))),
                None => None,
            };
            waiting = None;
            block_in_place(|| work.poll_unpin(context))
        })
        .await
    }
}
