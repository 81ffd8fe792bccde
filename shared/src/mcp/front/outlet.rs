//! The way back to a client.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::mpsc;

use crate::mcp::rpc::Message;

const QUEUE: usize = 64;

/// An ordered, bounded queue of messages for a client: its standard output, or one HTTP response.
#[derive(Clone)]
pub struct Outlet {
    queue: mpsc::Sender<Message>,
    patience: Option<Duration>,
    stalled: Arc<AtomicBool>,
}

impl Outlet {
    /// A client that does not read holds up the server that is talking to it. Where other clients share that server,
    /// give a `patience`: after it, the client loses notifications until it reads again.
    pub fn new(patience: Option<Duration>) -> (Self, mpsc::Receiver<Message>) {
        let (queue, messages) = mpsc::channel(QUEUE);
        (Self { queue, patience, stalled: Arc::default() }, messages)
    }

    /// Sends `message` once there is room. False if it was not sent.
    pub async fn send(&self, message: Message) -> bool {
        let (Some(patience), Message::Notification { .. }) = (self.patience, &message) else {
            return self.queue.send(message).await.is_ok();
        };
        let patience = if self.stalled.load(Ordering::Relaxed) { Duration::ZERO } else { patience };
        let sent = self.queue.send_timeout(message, patience).await.is_ok();
        self.stalled.store(!sent, Ordering::Relaxed);
        sent
    }

    /// Sends `message` if there is room now.
    pub(super) fn send_now(&self, message: Message) {
        self.queue.try_send(message).ok();
    }
}
