//! What a route gives, with the status 200.

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::mpsc;

use super::openapi::Operation;
use crate::admission::Kept;
use crate::{App, events};

pub type Reply<T> = super::route::Answer<axum::Json<T>>;

pub trait Output: IntoResponse {
    const IS_TRANSFER: bool = false;

    fn describe(operation: &mut Operation<'_>);
}

impl<T: Serialize + JsonSchema> Output for axum::Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.gives_json::<T>();
    }
}

pub fn reply<T>(body: T) -> Reply<T> {
    Ok(axum::Json(body))
}

/// A stream of events that say only that something has changed.
pub struct Changes(Response);

impl Changes {
    /// With the sender of its events, which is closed once the client has left or the server stops.
    pub fn new(app: &App) -> (Self, mpsc::Sender<()>) {
        let (sender, mut receiver) = mpsc::channel(1);
        let changes = stream::poll_fn(move |context| receiver.poll_recv(context));
        let changes = changes.take_until(app.stopping.clone().cancelled_owned());
        (Self(events::stream(changes.map(|()| Kept::InMemory(Bytes::from_static(b"data: changed\n\n"))))), sender)
    }
}

impl Output for Changes {
    fn describe(operation: &mut Operation<'_>) {
        operation.gives_bytes(events::MEDIA_TYPE);
    }
}

impl IntoResponse for Changes {
    fn into_response(self) -> Response {
        self.0
    }
}

/// The outcome of a DELETE, which is safe to repeat.
#[derive(Serialize, JsonSchema)]
pub struct Removal {
    /// False if there was nothing to remove.
    pub removed: bool,
}
