//! Server-sent events.

use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use tokio::time::timeout;

use crate::admission::Kept;

/// Below the five seconds after which Python's usual HTTP client gives up on a silent response.
pub const KEEP_ALIVE: Duration = Duration::from_secs(3);
pub const MEDIA_TYPE: &str = "text/event-stream";
const COMMENT: Bytes = Bytes::from_static(b":\n\n");

/// A response that carries `events`, with comments in the pauses.
pub fn stream(events: impl Stream<Item = Kept> + Send + 'static) -> Response {
    let events = stream::unfold(Box::pin(events), |mut events| async {
        let event = match timeout(KEEP_ALIVE, events.next()).await {
            Ok(event) => event?,
            Err(_) => Kept::InMemory(COMMENT),
        };
        Some((event, events))
    });
    // Some proxies hold back the headers until there is something of the body.
    let body = stream::iter([Ok(COMMENT)]).chain(events.flat_map(Kept::into_chunks));
    let headers =
        [("content-type", MEDIA_TYPE), ("cache-control", "no-store, no-transform"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(body)).into_response()
}
