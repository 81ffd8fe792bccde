//! Keeps blocking work off the async runtime's threads.

use napbox_shared::task;
use std::pin::{Pin, pin};

use anyhow::Result;

/// Runs `work` on the blocking pool. Once started, it finishes even if the caller is cancelled.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    task::spawn_blocking(work).await?
}

/// Waits for `future` from inside [`blocking`] work. Panics on an async runtime thread, which must never block.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut output = None;
    wait_for(pin!(async { output = Some(future.await) }));
    output.expect("the future has ended")
}

/// Not generic, so that it is compiled once.
fn wait_for(future: Pin<&mut dyn Future<Output = ()>>) {
    tokio::runtime::Handle::current().block_on(future);
}
