//! Requests that we make of a client and that wait for its answer.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Id, Message, RawObject, RpcError};

type Answer = Result<RawObject, RpcError>;

/// Assigns request ids and matches answers to them.
#[derive(Default)]
pub struct Questions {
    last_id: AtomicU64,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Answer>>>,
}

impl Questions {
    /// The request to send, and its answer. If that future is dropped first, `withdraw` gets the notice to send.
    pub fn open<'a, W: Fn(Message) + 'a>(
        &'a self,
        method: &str,
        params: RawObject,
        withdraw: W,
    ) -> (Message, impl Future<Output = Answer> + use<'a, W>) {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let (sender, answer) = oneshot::channel();
        self.waiting.lock().insert(id, sender);
        let guard = scopeguard::guard((), move |()| {
            if self.waiting.lock().remove(&id).is_some() {
                withdraw(Message::cancellation(id));
            }
        });
        let answer = async move {
            let _guard = guard;
            answer.await.unwrap_or_else(|_| Err(RpcError::new(RpcError::INTERNAL, "the client went away")))
        };
        (Message::Request { id: id.into(), method: method.into(), params }, answer)
    }

    /// Hands over an answer. One that nobody waits for is dropped.
    pub fn answer(&self, id: &Id, answer: Answer) {
        if let Some(waiting) = id.as_ours().and_then(|id| self.waiting.lock().remove(&id)) {
            waiting.send(answer).ok();
        }
    }

    /// Whether `id` is that of a question without an answer.
    pub fn is_waiting(&self, id: &Id) -> bool {
        id.as_ours().is_some_and(|id| self.waiting.lock().contains_key(&id))
    }

    /// Fails every question that is waiting.
    pub fn abandon(&self) {
        self.waiting.lock().clear();
    }
}
