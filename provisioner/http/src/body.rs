//! A request's body as an `AsyncRead`, with a timeout between chunks.

use std::io;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::body::HttpBody;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http::HeaderMap;
use http::header::EXPECT;
use napbox_base::admission::Held;
use napbox_base::{ErrorKind, Staging, blocking};
use napbox_workspace::Workspace;
use tokio::fs::File;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::io::StreamReader;

pub struct Body {
    /// The length that the client announced, or 0.
    pub announced: u64,
    pub is_absent: bool,
    pub content: StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>,
}

/// Lets the client of a refused request finish sending, so that it gets to read the refusal.
pub fn discard(headers: &HeaderMap, body: axum::body::Body, read_timeout: Duration) {
    drop(Body::new(headers, body, read_timeout));
}

impl Body {
    pub fn new(headers: &HeaderMap, body: axum::body::Body, read_timeout: Duration) -> Self {
        let announced = body.size_hint().lower();
        let is_absent = body.is_end_stream();
        // A client that said `Expect: 100-continue` sends nothing until the first read.
        let is_being_sent = !is_absent && !headers.contains_key(EXPECT);
        // Drain what is left: most clients read only after sending it all, and would see a reset instead of the error.
        let unread = scopeguard::guard((body.into_data_stream(), is_being_sent), move |(mut rest, is_being_sent)| {
            if is_being_sent && let Ok(runtime) = Handle::try_current() {
                runtime.spawn(timeout(read_timeout, async move { while let Some(Ok(_)) = rest.next().await {} }));
            }
        });
        let chunks = stream::try_unfold(unread, move |mut unread| async move {
            let (chunks, is_being_sent) = &mut *unread;
            *is_being_sent = true;
            let chunk = timeout(read_timeout, chunks.try_next()).await;
            *is_being_sent = matches!(chunk, Ok(Ok(Some(_))));
            let stalled =
                |_| io::Error::new(io::ErrorKind::TimedOut, format!("no more of it came for {read_timeout:?}"));
            Ok(chunk.map_err(stalled)?.map_err(io::Error::other)?.map(|chunk| (chunk, unread)))
        });
        Self { announced, is_absent, content: StreamReader::new(chunks.boxed()) }
    }

    /// Stores an archive in a file without a name, so that the thread which unpacks it never waits for the client.
    pub async fn into_file(mut self, workspace: &Workspace, limit: u64) -> anyhow::Result<(File, Held)> {
        let too_large = || ErrorKind::TooLarge.error(format!("it is over {} MiB; pack less", limit >> 20));
        ensure!(self.announced <= limit, too_large());
        let (state_dir, mut room) = (workspace.config().state_dir.clone(), workspace.site.staging_room().await);
        let mut file = File::from_std(blocking(move || Staging::file(&state_dir)).await?);
        let unreadable = |error| ErrorKind::Invalid.error(format!("cannot read it: {error}"));
        let mut size = 0;
        while let Some(chunk) = self.content.get_mut().try_next().await.map_err(unreadable)? {
            size += chunk.len() as u64;
            ensure!(size <= limit, too_large());
            room.grow_to(size).await?;
            file.write_all(&chunk).await.context("cannot store it")?;
        }
        file.flush().await.context("cannot store it")?;
        file.rewind().await?;
        Ok((file, room))
    }
}
