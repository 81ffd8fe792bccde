//! The requests of one client that it may still cancel.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::mcp::{Id, Message, method};

/// By id, with the number of requests that use it: a sloppy client may give two the same.
#[derive(Clone, Default)]
pub struct RunningRequests(Arc<Mutex<HashMap<String, (CancellationToken, usize)>>>);

/// One request, until it has been answered.
pub struct Running {
    all: RunningRequests,
    id: String,
    cancel: CancellationToken,
}

impl RunningRequests {
    /// Registers a request, which `ended` also cancels.
    pub fn begin(&self, id: &Id, ended: &CancellationToken) -> Running {
        let id = id.as_json().to_owned();
        let mut all = self.0.lock();
        let (cancel, count) = all.entry(id.clone()).or_insert_with(|| (ended.child_token(), 0));
        if cancel.is_cancelled() {
            *cancel = ended.child_token();
        }
        *count += 1;
        Running { all: self.clone(), id, cancel: cancel.clone() }
    }

    /// If `message` is a cancellation, cancels its request.
    pub fn cancel_if_asked(&self, message: &Message) {
        if let Message::Notification { method, params } = message
            && method == method::CANCELLED
            && let Some(id) = params.get::<Id>("requestId")
            && let Some((cancel, _)) = self.0.lock().get(id.as_json())
        {
            cancel.cancel();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}

impl Running {
    pub async fn run<T>(self, work: impl Future<Output = T>) -> Option<T> {
        self.cancel.run_until_cancelled(work).await
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut all = self.all.0.lock();
        if let Some((_, count)) = all.get_mut(&self.id) {
            *count -= 1;
            if *count == 0 {
                all.remove(&self.id);
            }
        }
    }
}
