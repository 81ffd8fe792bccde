//! Accounts for a reply until its client has read it.
//!
//! A reply's size is known only once its call has run, when it is too late to refuse. So one that does not fit the
//! tenant's share of the memory waits on disk.

use std::io::{self, Seek, Write};

use axum::body::{Body, HttpBody, to_bytes};
use axum::response::Response;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http::StatusCode;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use napbox_base::admission::{Held, Tenant};
use napbox_base::{Staging, blocking};
use napbox_shared::bridge::CHUNK_BYTES;
use tokio_util::io::ReaderStream;

use super::Ticket;
use crate::{Failure, events};

/// Up to this, a reply is part of what any open request costs.
const SMALL_BYTES: usize = 16 << 10;

enum Kept {
    InMemory(Bytes),
    OnDisk(BoxStream<'static, io::Result<Bytes>>),
}

/// Keeps `_held` until the connection has written the last of `bytes`.
struct Unread<T> {
    bytes: Bytes,
    _held: T,
}

impl<T> AsRef<[u8]> for Unread<T> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Ticket {
    /// Keeps the ticket until `response` has been read, and charges what that holds meanwhile.
    pub async fn deliver(self, response: Response) -> Result<Response, Failure> {
        let (mut parts, body) = response.into_parts();
        let body = if let Some(size) = body.size_hint().exact() {
            let whole = to_bytes(body, usize::MAX).await;
            match self.keep(whole.map_err(|error| dropped(error.to_string()))?).await.map_err(dropped)? {
                Kept::InMemory(bytes) => bytes.into(),
                Kept::OnDisk(chunks) => {
                    parts.headers.insert(CONTENT_LENGTH, size.into());
                    Body::from_stream(chunks)
                }
            }
        } else if parts.headers.get(CONTENT_TYPE).is_some_and(|kind| kind == events::MEDIA_TYPE) {
            let events = body.into_data_stream().map_err(io::Error::other);
            Body::from_stream(events.and_then(move |event| self.clone().keep_event(event)).try_flatten())
        } else {
            self.accompany(body)
        };
        Ok(Response::from_parts(parts, body))
    }

    /// Keeps the ticket until a body that comes in small chunks has been read.
    pub fn accompany(self, body: Body) -> Body {
        if body.is_end_stream() {
            return body;
        }
        Body::from_stream(body.into_data_stream().map_ok(move |chunk| self.attach(chunk, None)))
    }

    async fn keep_event(self, event: Bytes) -> io::Result<BoxStream<'static, io::Result<Bytes>>> {
        Ok(match self.keep(event).await.map_err(io::Error::other)? {
            Kept::InMemory(bytes) => stream::iter([Ok(bytes)]).boxed(),
            Kept::OnDisk(chunks) => chunks,
        })
    }

    async fn keep(&self, bytes: Bytes) -> Result<Kept, String> {
        let Some(tenant) = self.tenant().filter(|_| bytes.len() > SMALL_BYTES) else {
            return Ok(Kept::InMemory(self.attach(bytes, None)));
        };
        match self.0.admission.memory.take(tenant, bytes.len() as u64) {
            Ok(held) => Ok(Kept::InMemory(self.attach(bytes, Some(held)))),
            Err(_) => self.set_aside(tenant, bytes).await.map_err(|error| format!("{error:#}")),
        }
    }

    async fn set_aside(&self, tenant: &Tenant, bytes: Bytes) -> anyhow::Result<Kept> {
        let Ok(held) = self.0.admission.disk.take(tenant, bytes.len() as u64) else {
            anyhow::bail!("too many other replies are unread");
        };
        let state_dir = self.0.admission.state_dir.clone();
        let writing = blocking(move || {
            let mut file = Staging::file(&state_dir)?;
            file.write_all(&bytes)?;
            file.rewind()?;
            Ok((file, held))
        });
        let (file, held) = writing.await?;
        let ticket = self.clone();
        let chunks = ReaderStream::with_capacity(tokio::fs::File::from_std(file), CHUNK_BYTES).map_ok(move |chunk| {
            let _on_disk = &held;
            ticket.attach(chunk, None)
        });
        Ok(Kept::OnDisk(chunks.boxed()))
    }

    fn attach(&self, bytes: Bytes, held: Option<Held>) -> Bytes {
        Bytes::from_owner(Unread { bytes, _held: (self.clone(), held) })
    }
}

/// Not a 503, which would invite the client to repeat what has been done.
fn dropped(cause: String) -> Failure {
    let why = format!(
        "the request was carried out, but its reply could not be kept: {cause}; check its effect before you repeat it"
    );
    Failure::new(StatusCode::INSUFFICIENT_STORAGE, why)
}
