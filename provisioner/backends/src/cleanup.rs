//! Removes what a start has created, however the start or its sandbox ends.

use futures::FutureExt;
use futures::future::BoxFuture;
use napbox_shared::task;
use parking_lot::Mutex;

/// Work that is done when asked for, or else in the background when this is dropped.
pub struct Cleanup(Mutex<Option<BoxFuture<'static, ()>>>);

impl Cleanup {
    pub fn new(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(Mutex::new(Some(work.boxed())))
    }

    /// The work continues even if this future is dropped.
    pub async fn run(mut self) {
        if let Some(work) = self.0.get_mut().take() {
            task::spawn(work).await.ok();
        }
    }

    pub fn cancel(mut self) {
        *self.0.get_mut() = None;
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        if let Some((work, runtime)) = self.0.get_mut().take().zip(tokio::runtime::Handle::try_current().ok()) {
            runtime.spawn(work);
        }
    }
}
