//! A stream as frames, each after its length.
//!
//! tokio-util's `Framed` would copy each frame that it sends, and keep buffers as large as its largest frame.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use futures::{Sink, Stream, StreamExt};
use tokio::io::AsyncWrite;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use super::PACKET_BYTES;
use super::stream::LinkStream;

#[derive(Debug)]
pub struct Frames {
    stream: FramedRead<LinkStream, LengthDelimitedCodec>,
    /// The rest of the frame that is being sent: its length with its start, and what follows.
    unsent: [Bytes; 2],
}

impl Frames {
    pub(super) fn new(stream: LinkStream) -> Self {
        Self { stream: FramedRead::new(stream, LengthDelimitedCodec::new()), unsent: Default::default() }
    }

    pub(super) fn limit(&mut self, bytes: usize) {
        self.stream.decoder_mut().set_max_frame_length(bytes);
    }
}

impl Stream for Frames {
    type Item = io::Result<BytesMut>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let frame = ready!(self.stream.poll_next_unpin(context));
        if matches!(&frame, Some(Ok(frame)) if frame.len() > 16 * PACKET_BYTES) {
            let unread = self.stream.read_buffer_mut();
            *unread = BytesMut::from(&unread[..]);
        }
        Poll::Ready(frame)
    }
}

impl Sink<Bytes> for Frames {
    type Error = io::Error;

    fn poll_ready(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, unsent } = self.get_mut();
        for piece in unsent {
            while !piece.is_empty() {
                match ready!(Pin::new(stream.get_mut()).poll_write(context, piece))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    count => piece.advance(count),
                }
            }
            *piece = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }

    fn start_send(mut self: Pin<&mut Self>, frame: Bytes) -> io::Result<()> {
        if frame.len() > self.stream.decoder().max_frame_length() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let length = (frame.len() as u32).to_be_bytes();
        let start = frame.len().min(PACKET_BYTES - length.len());
        self.unsent = [[&length[..], &frame[..start]].concat().into(), frame.slice(start..)];
        Ok(())
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_ready(context))?;
        Pin::new(self.stream.get_mut()).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(context))?;
        Pin::new(self.stream.get_mut()).poll_shutdown(context)
    }
}
