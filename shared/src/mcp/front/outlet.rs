//! The queue of messages to a client.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use crate::mcp::Message;

const QUEUE: usize = 64;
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
}

impl Outlet {
    /// A client that does not read blocks the server that is sending to it. Where other clients share that server, give
    /// a `send_timeout`: after it, the client loses notifications until it reads again.
    pub fn new(send_timeout: Option<Duration>) -> (Self, mpsc::Receiver<Box<Message>>) {
        let (queue, messages) = mpsc::channel(QUEUE);
        (Self { queue, send_timeout, stalled: Arc::default(), reader_away_since: watch::Sender::new(None) }, messages)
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
            return self.queue.send(message).await.is_ok();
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
        self.queue.try_send(message.into()).ok();
    }
}
