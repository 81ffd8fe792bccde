//! Keeps blocking work off the async runtime's threads.

use anyhow::Result;

/// Runs `work` on the blocking pool. Once started, it finishes even if the caller is cancelled.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Waits for `future` from inside [`blocking`] work. Panics on an async runtime thread, which must never block.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(future)
}
