//! The queue of messages to a client.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use scopeguard::ScopeGuard;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use crate::mcp::Message;

const QUEUE: usize = 64;
/// What may wait for a client that is alone with its servers, before they and its own requests wait too.
const MAX_BACKLOG_BYTES: usize = 64 << 20;
/// How long a client may take to open a stream, or to open it again.
const GRACE: Duration = Duration::from_secs(3);
/// A larger notification is not kept for a reader that is away. One that tells of a change is far smaller.
const MAX_KEPT_BYTES: usize = 1 << 10;

fn is_small(message: &Message) -> bool {
    let Message::Notification { method, params } = message else { return false };
    method.len() + params.iter().map(|(key, value)| key.len() + value.get().len()).sum::<usize>() <= MAX_KEPT_BYTES
}

/// An ordered, bounded queue of messages for a client: its standard output, or one HTTP response.
#[derive(Clone)]
pub struct Outlet {
    /// Boxed, since a queue allocates for 32 at once, and each idle session has one.
    queue: mpsc::Sender<Box<Message>>,
    send_timeout: Option<Duration>,
    stalled: Arc<AtomicBool>,
    reader_away_since: watch::Sender<Option<Instant>>,
    /// The weight of what is in the queue or waits for a place there, if that is counted.
    backlog: Option<watch::Sender<usize>>,
}

impl Outlet {
    /// A client that does not read blocks the server that is sending to it. Where other clients share that server, give
    /// a `send_timeout`: after it, the client loses notifications until it reads again.
    pub fn new(send_timeout: Option<Duration>) -> (Self, mpsc::Receiver<Box<Message>>) {
        let (queue, messages) = mpsc::channel(QUEUE);
        let reader_away_since = watch::Sender::new(None);
        (Self { queue, send_timeout, stalled: Arc::default(), reader_away_since, backlog: None }, messages)
    }

    /// For a client that shares no server with others, so that everything can wait until it [has room](Self::has_room).
    pub(super) fn with_back_pressure() -> (Self, impl Stream<Item = Message> + Unpin) {
        let (outlet, mut messages) = Self::new(None);
        let backlog = watch::Sender::new(0);
        let outlet = Self { backlog: Some(backlog.clone()), ..outlet };
        let messages = stream::poll_fn(move |context| messages.poll_recv(context)).map(|message| *message);
        (outlet, messages.inspect(move |message| backlog.send_modify(|bytes| *bytes -= message.weight())))
    }

    pub(super) async fn has_room(&self) {
        if let Some(backlog) = self.backlog.as_ref().filter(|backlog| *backlog.borrow() >= MAX_BACKLOG_BYTES) {
            backlog.subscribe().wait_for(|bytes| *bytes < MAX_BACKLOG_BYTES).await.ok();
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.queue.capacity() == 0
    }

    /// Counts `message` as waiting, until the guard is dropped.
    fn count(&self, message: &Message) -> ScopeGuard<(), impl FnOnce(()) + use<'_>> {
        let counted = self.backlog.as_ref().map(|backlog| (backlog, message.weight()));
        counted.inspect(|(backlog, weight)| backlog.send_modify(|bytes| *bytes += weight));
        scopeguard::guard((), move |()| {
            counted.inspect(|(backlog, weight)| backlog.send_modify(|bytes| *bytes -= weight));
        })
    }

    /// For a queue that outlasts its readers. While there is none, notifications are kept only if there is room.
    pub fn set_reader_away(&self, is_away: bool) {
        self.reader_away_since.send_replace(is_away.then(Instant::now));
    }

    /// Whether the reader is gone, or has been away for too long to be expected back.
    pub(super) fn is_abandoned(&self) -> bool {
        self.queue.is_closed() || self.reader_away_since.borrow().is_some_and(|since| since.elapsed() >= GRACE)
    }

    pub(super) async fn abandoned(&self) {
        let mut away_since = self.reader_away_since.subscribe();
        while !self.is_abandoned() {
            let since = *away_since.borrow_and_update();
            tokio::select! {
                () = self.queue.closed() => {}
                _ = away_since.changed() => {}
                () = sleep_until(since.unwrap_or_else(Instant::now) + GRACE), if since.is_some() => {}
            }
        }
    }

    /// Sends `message` once there is room. False if it was not sent.
    pub async fn send(&self, message: Message) -> bool {
        let message = Box::new(message);
        let (Some(send_timeout), Message::Notification { .. }) = (self.send_timeout, &*message) else {
            let counted = self.count(&message);
            return self.queue.send(message).await.map(|()| ScopeGuard::into_inner(counted)).is_ok();
        };
        let sent = if self.stalled.load(Ordering::Relaxed) || self.reader_away_since.borrow().is_some() {
            (self.reader_away_since.borrow().is_none() || is_small(&message)) && self.queue.try_send(message).is_ok()
        } else {
            self.queue.send_timeout(message, send_timeout).await.is_ok()
        };
        self.stalled.store(!sent, Ordering::Relaxed);
        sent
    }

    pub(super) fn send_now(&self, message: Message) {
        let counted = self.count(&message);
        self.queue.try_send(message.into()).map(|()| ScopeGuard::into_inner(counted)).ok();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::mcp::RawObject;

    #[tokio::test]
    async fn there_is_room_until_64_mib_are_unread() {
        for (unread, has_room) in [((64 << 20) - 1, true), (64 << 20, false)] {
            let (outlet, mut messages) = Outlet::with_back_pressure();
            for weight in [4096, unread - 4096] {
                assert!(outlet.send(Message::notification(&"x".repeat(weight - 4096), RawObject::default())).await);
            }
            assert_eq!(outlet.has_room().now_or_never().is_some(), has_room);
            messages.next().await;
            assert!(outlet.has_room().now_or_never().is_some());
        }
    }
}
