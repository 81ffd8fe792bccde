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
const COMMENT: Bytes = Bytes::from_static(b":\n\n");

/// A response that carries `messages`, with comments in the pauses.
pub fn stream(messages: impl Stream<Item = Message> + Send + 'static) -> Response {
    let events = stream::unfold(Box::pin(messages), |mut messages| async {
        let event = match timeout(KEEP_ALIVE, messages.next()).await {
            Ok(message) => event(&message?),
            Err(_) => COMMENT,
        };
        Some((event, messages))
    });
    // Some proxies hold back the headers until there is something of the body.
    let body = stream::iter([COMMENT]).chain(events).map(Ok::<_, Infallible>);
    let headers = [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-store, no-transform"),
        ("x-accel-buffering", "no"),
    ];
    (headers, Body::from_stream(body)).into_response()
}

fn event(message: &Message) -> Bytes {
    let mut event = message.append_to(b"event: message\ndata: ".to_vec());
    event.extend_from_slice(b"\n\n");
    event.into()
}
