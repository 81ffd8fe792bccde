//! Server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use napbox_shared::mcp::Message;
use tokio::time::timeout;

/// Below the five seconds after which Python's usual HTTP client gives up on a silent response.
pub const KEEP_ALIVE: Duration = Duration::from_secs(3);
pub const MEDIA_TYPE: &str = "text/event-stream";
const COMMENT: Bytes = Bytes::from_static(b":\n\n");

pub fn of_messages(messages: impl Stream<Item = Message> + Send + 'static) -> Response {
    stream(messages.map(|message| {
        let mut event = message.append_to(b"event: message\ndata: ".to_vec());
        event.extend_from_slice(b"\n\n");
        event.into()
    }))
}

/// A response that carries `events`, with comments in the pauses.
pub fn stream(events: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let events = stream::unfold(Box::pin(events), |mut events| async {
        let event = match timeout(KEEP_ALIVE, events.next()).await {
            Ok(event) => event?,
            Err(_) => COMMENT,
        };
        Some((event, events))
    });
    // Some proxies hold back the headers until there is something of the body.
    let body = stream::iter([COMMENT]).chain(events).map(Ok::<_, Infallible>);
    let headers =
        [("content-type", MEDIA_TYPE), ("cache-control", "no-store, no-transform"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(body)).into_response()
}
