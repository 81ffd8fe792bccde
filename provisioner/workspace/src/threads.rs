//! Keeps one workspace's requests from taking all the threads that may block.

use std::sync::Arc;

use tokio::sync::Semaphore;

pub struct Threads(Arc<Semaphore>);

impl Threads {
    pub fn new(count: usize) -> Self {
        Self(Semaphore::new(count).into())
    }

    /// Waits for a turn, which then lasts until `work` has run, even if the caller is cancelled.
    pub async fn turn_for<T, F: FnOnce() -> T>(&self, work: F) -> impl FnOnce() -> T + use<T, F> {
        let turn = self.0.clone().acquire_owned().await;
        move || {
            let _turn = turn;
            work()
        }
    }
}
