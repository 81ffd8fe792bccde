//! Keeps work that blocks off the runtime's threads.

use anyhow::Result;

/// Runs `work` on the blocking pool. Once started, it finishes even if the caller is cancelled.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Waits for `future` within [`blocking`] work. It panics on a runtime's own thread, which must never wait.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(future)
}
