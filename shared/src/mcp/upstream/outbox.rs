//! The queue of messages for a server, from which a caller that gives up takes its request back.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::Stream;
use futures::task::AtomicWaker;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Outgoing;
use crate::link::MAX_MESSAGE_BYTES;
use crate::mcp::Message;

/// How long a transport has to send what is queued once it is told to stop.
const LAST_WRITES: Duration = Duration::from_millis(500);

/// The sending end. Requests need no bound here, since each has a caller that waits for it.
pub struct Outbox(Arc<Shared>);

/// The transport's end. The stream ends once the outbox is closed and empty.
pub struct Queued(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    reader: AtomicWaker,
    closed: CancellationToken,
}

#[derive(Default)]
struct Queue {
    /// Each with what it adds to `unawaited_bytes`.
    messages: VecDeque<(Outgoing, usize)>,
    /// Of the notifications and answers.
    unawaited_bytes: usize,
}

pub fn outbox() -> (Outbox, Queued) {
    let shared = Arc::new(Shared::default());
    (Outbox(shared.clone()), Queued(shared))
}

impl Outbox {
    /// False if it is closed, or if a notification or an answer finds no room.
    pub fn push(&self, outgoing: Outgoing) -> bool {
        let bytes = if matches!(outgoing.message, Message::Request { .. }) { 0 } else { outgoing.message.weight() };
        let mut queue = self.0.queue.lock();
        if self.0.closed.is_cancelled() || (bytes > 0 && queue.unawaited_bytes >= MAX_MESSAGE_BYTES) {
            return false;
        }
        queue.unawaited_bytes += bytes;
        queue.messages.push_back((outgoing, bytes));
        drop(queue);
        self.0.reader.wake();
        true
    }

    /// Takes back the request with this id. False if the transport has it already.
    pub fn withdraw(&self, request: u64) -> bool {
        let messages = &mut self.0.queue.lock().messages;
        let is_it = |message: &Message| matches!(message, Message::Request { id, .. } if id.as_ours() == Some(request));
        let place = messages.iter().position(|(outgoing, _)| is_it(&outgoing.message));
        place.and_then(|place| messages.remove(place)).is_some()
    }

    /// Asks the transport to stop.
    pub fn close(&self) {
        self.0.close();
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.close();
    }
}

impl Shared {
    fn close(&self) {
        self.closed.cancel();
        self.reader.wake();
    }
}

impl Queued {
    /// Takes no more messages. Those that are queued can still be read.
    pub fn close(&self) {
        self.0.close();
    }

    /// Ends soon after the outbox is closed. A transport then gives up on a server that does not read.
    pub fn overdue(&self) -> impl Future<Output = ()> + use<> {
        let closed = self.0.closed.clone();
        async move {
            closed.cancelled().await;
            tokio::time::sleep(LAST_WRITES).await;
        }
    }
}

impl Stream for Queued {
    type Item = Outgoing;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Outgoing>> {
        self.0.reader.register(context.waker());
        let mut queue = self.0.queue.lock();
        match queue.messages.pop_front() {
            Some((outgoing, bytes)) => {
                queue.unawaited_bytes -= bytes;
                Poll::Ready(Some(outgoing))
            }
            None if self.0.closed.is_cancelled() => Poll::Ready(None),
            None => Poll::Pending,
        }
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        self.close();
        *self.0.queue.lock() = Queue::default();
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;

    use super::*;
    use crate::mcp::RawObject;

    #[tokio::test]
    async fn notifications_are_dropped_while_64_mib_are_unread() {
        let (outbox, mut queued) = outbox();
        let push = |message| outbox.push(Outgoing { message, version: None, context: None });
        let notify = |weight: usize| push(Message::notification(&"x".repeat(weight - 4096), RawObject::default()));
        assert!((0..64).all(|_| notify(1 << 20)) && !notify(4096));
        assert!(push(Message::Request { id: 1.into(), method: "ping".into(), params: RawObject::default() }));
        queued.next().await;
        assert!(notify((1 << 20) - 1) && notify(4096) && !notify(4096));
    }
}
