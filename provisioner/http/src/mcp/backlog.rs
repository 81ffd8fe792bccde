//! A stream of messages to a client. They are taken from their senders whether or not the client reads, so that all
//! that waits for it is on its tenant's account.

use std::pin::pin;
use std::sync::Arc;

use axum::response::Response;
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use napbox_shared::mcp::{Message, RpcError};
use napbox_shared::task;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::SLOW_READER_TIMEOUT;
use crate::admission::{Kept, Ticket};
use crate::events;

const MAX_NOTIFICATIONS: usize = 64;

/// An event, and a notification's place in the backlog.
type Entry = (Kept, Option<OwnedSemaphorePermit>);

pub fn respond(messages: impl Stream<Item = Message> + Send + 'static, ticket: Ticket) -> Response {
    let (backlog, mut entries) = mpsc::unbounded_channel();
    let collecting = async move { ticket.run(pin!(collect(messages, &ticket, backlog))).await };
    let collecting = AbortOnDropHandle::new(task::spawn(collecting));
    let entries = stream::poll_fn(move |context| {
        let _while_read = &collecting;
        entries.poll_recv(context)
    });
    events::stream(entries.map(|(event, _)| event))
}

async fn collect(messages: impl Stream<Item = Message>, ticket: &Ticket, backlog: mpsc::UnboundedSender<Entry>) {
    let mut messages = pin!(messages);
    let places = Arc::new(Semaphore::new(MAX_NOTIFICATIONS));
    let mut is_stalled = false;
    while let Some(message) = messages.next().await {
        let mut place = None;
        if matches!(message, Message::Notification { .. }) {
            place = places.clone().try_acquire_owned().ok();
            if place.is_none() && !is_stalled {
                place = timeout(SLOW_READER_TIMEOUT, places.clone().acquire_owned()).await.ok().and_then(Result::ok);
            }
            is_stalled = place.is_none();
            if is_stalled {
                continue;
            }
        }
        let answered = if let Message::Response { id, .. } = &message { Some(id.clone()) } else { None };
        let event = match (ticket.keep(event_of(message)).await, answered) {
            (Ok(event), _) => event,
            (Err(why), Some(id)) => {
                let outcome = Err(RpcError::new(RpcError::INTERNAL, why));
                Kept::InMemory(event_of(Message::Response { id, outcome }))
            }
            (Err(_), None) => continue,
        };
        backlog.send((event, place)).ok();
    }
}

fn event_of(message: Message) -> Bytes {
    let mut event = message.append_to(b"event: message\ndata: ".to_vec());
    event.extend_from_slice(b"\n\n");
    event.into()
}
