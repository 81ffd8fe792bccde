//! A request's body as an `AsyncRead`, with a timeout between chunks.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{BodyDataStream, HttpBody};
use bytes::{Buf, Bytes};
use futures::{FutureExt, StreamExt};
use http::HeaderMap;
use http::header::EXPECT;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::runtime::Handle;
use tokio::time::{Sleep, sleep, timeout};

pub struct Body {
    /// The length that the client announced, or 0.
    pub announced: u64,
    /// `None` once the body has ended or failed.
    chunks: Option<BodyDataStream>,
    unread: Bytes,
    /// A client that said `Expect: 100-continue` sends nothing until the first read.
    is_being_sent: bool,
    read_timeout: Duration,
    pause: Option<Pin<Box<Sleep>>>,
}

impl Body {
    pub fn new(headers: &HeaderMap, body: axum::body::Body, read_timeout: Duration) -> Self {
        Self {
            announced: body.size_hint().lower(),
            chunks: (!body.is_end_stream()).then(|| body.into_data_stream()),
            unread: Bytes::new(),
            is_being_sent: !headers.contains_key(EXPECT),
            read_timeout,
            pause: None,
        }
    }

    /// True from the start if the request has no body.
    pub fn has_ended(&self) -> bool {
        self.chunks.is_none()
    }

    fn poll_chunk(&mut self, context: &mut Context<'_>) -> Poll<Option<io::Result<Bytes>>> {
        let Some(chunks) = &mut self.chunks else { return Poll::Ready(None) };
        self.is_being_sent = true;
        let chunk = match chunks.poll_next_unpin(context) {
            Poll::Ready(chunk) => chunk.map(|chunk| chunk.map_err(io::Error::other)),
            Poll::Pending => {
                ready!(self.pause.get_or_insert_with(|| Box::pin(sleep(self.read_timeout))).poll_unpin(context));
                let why = format!("no more of it came for {:?}", self.read_timeout);
                Some(Err(io::Error::new(io::ErrorKind::TimedOut, why)))
            }
        };
        self.pause = None;
        if !matches!(chunk, Some(Ok(_))) {
            self.chunks = None;
        }
        Poll::Ready(chunk)
    }
}

impl AsyncRead for Body {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            let Some(chunk) = ready!(self.poll_chunk(context)) else { break };
            self.unread = chunk?;
        }
        let count = buffer.remaining().min(self.unread.len());
        buffer.put_slice(&self.unread[..count]);
        self.unread.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl Drop for Body {
    /// Drains the body: most clients read only after sending it all, and would see a reset instead of the error.
    fn drop(&mut self) {
        if let (Some(mut chunks), true, Ok(runtime)) = (self.chunks.take(), self.is_being_sent, Handle::try_current()) {
            runtime.spawn(timeout(self.read_timeout, async move { while let Some(Ok(_)) = chunks.next().await {} }));
        }
    }
}
