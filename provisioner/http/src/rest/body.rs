//! A request's body as a stream of bytes, with a bound on each pause in it.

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
    /// `None` once it has ended, well or badly.
    pieces: Option<BodyDataStream>,
    unread: Bytes,
    /// A client that said `Expect: 100-continue` sends nothing until the first read.
    is_being_sent: bool,
    patience: Duration,
    pause: Option<Pin<Box<Sleep>>>,
}

impl Body {
    pub fn new(headers: &HeaderMap, body: axum::body::Body, patience: Duration) -> Self {
        Self {
            announced: body.size_hint().lower(),
            pieces: (!body.is_end_stream()).then(|| body.into_data_stream()),
            unread: Bytes::new(),
            is_being_sent: !headers.contains_key(EXPECT),
            patience,
            pause: None,
        }
    }

    /// From the start, for a request without a body.
    pub fn has_ended(&self) -> bool {
        self.pieces.is_none()
    }

    fn poll_piece(&mut self, context: &mut Context<'_>) -> Poll<Option<io::Result<Bytes>>> {
        let Some(pieces) = &mut self.pieces else { return Poll::Ready(None) };
        self.is_being_sent = true;
        let piece = match pieces.poll_next_unpin(context) {
            Poll::Ready(piece) => piece.map(|piece| piece.map_err(io::Error::other)),
            Poll::Pending => {
                let patience = self.patience;
                ready!(self.pause.get_or_insert_with(|| Box::pin(sleep(patience))).poll_unpin(context));
                Some(Err(io::Error::new(io::ErrorKind::TimedOut, format!("no more of it came for {patience:?}"))))
            }
        };
        self.pause = None;
        if !matches!(piece, Some(Ok(_))) {
            self.pieces = None;
        }
        Poll::Ready(piece)
    }
}

impl AsyncRead for Body {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            let Some(piece) = ready!(self.poll_piece(context)) else { break };
            self.unread = piece?;
        }
        let count = buffer.remaining().min(self.unread.len());
        buffer.put_slice(&self.unread[..count]);
        self.unread.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl Drop for Body {
    /// Most clients read nothing until they have sent everything, and would see a broken connection and no refusal.
    fn drop(&mut self) {
        if let (Some(mut pieces), true, Ok(runtime)) = (self.pieces.take(), self.is_being_sent, Handle::try_current()) {
            runtime.spawn(timeout(self.patience, async move { while let Some(Ok(_)) = pieces.next().await {} }));
        }
    }
}
