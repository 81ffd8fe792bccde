//! One operation's conversation: frames of bounded size, each a JSON message or plain bytes.

use std::any::Any;
use std::io;

use bytes::{Bytes, BytesMut};
use futures::stream::{SplitSink, SplitStream};
use futures::{Sink, SinkExt, Stream, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::codec::{Framed, LengthDelimitedCodec, LengthDelimitedCodecError};

use super::LinkError;
use super::stream::LinkStream;

/// The largest JSON-RPC message that is relayed, in either direction.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// The largest frame: a whole MCP message and the request around it.
pub const MAX_FRAME_BYTES: usize = MAX_MESSAGE_BYTES + (1 << 20);

type Frames = Framed<LinkStream, LengthDelimitedCodec>;

/// A two-way sequence of frames, or one way of it. What was sent before it is dropped still arrives.
#[derive(Debug)]
pub struct Channel<F = Frames> {
    frames: F,
    /// Dropped with the channel, or with its receiving half.
    held: Vec<Box<dyn Any + Send + Sync>>,
}

impl Channel {
    pub(super) fn new(stream: yamux::Stream, slot: Option<OwnedSemaphorePermit>) -> Self {
        let codec = LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_codec();
        let mut channel = Self { frames: Framed::new(LinkStream::new(stream), codec), held: Vec::new() };
        slot.into_iter().for_each(|slot| channel.hold(slot));
        channel
    }

    /// Keeps `value` until the operation is over.
    pub fn hold(&mut self, value: impl Any + Send + Sync) {
        self.held.push(Box::new(value));
    }

    /// Refuses frames over `bytes` from now on, in both directions.
    pub fn limit_frames(&mut self, bytes: usize) {
        self.frames.codec_mut().set_max_frame_length(bytes);
    }

    /// Its sending and its receiving half, for operations in which both ends may talk at once.
    pub fn split(self) -> (Channel<SplitSink<Frames, Bytes>>, Channel<SplitStream<Frames>>) {
        let (sending, receiving) = self.frames.split();
        (Channel { frames: sending, held: Vec::new() }, Channel { frames: receiving, held: self.held })
    }
}

impl<F: Sink<Bytes, Error = io::Error> + Unpin> Channel<F> {
    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), LinkError> {
        let json = serde_json::to_vec(message).map_err(|error| LinkError::Malformed(error.to_string()))?;
        self.send_bytes(json.into()).await
    }

    pub async fn send_bytes(&mut self, bytes: Bytes) -> Result<(), LinkError> {
        self.frames.send(bytes).await.map_err(link_error)
    }
}

impl<F: Stream<Item = io::Result<BytesMut>> + Unpin> Channel<F> {
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, LinkError> {
        let frame = self.receive_bytes().await?;
        serde_json::from_slice(&frame).map_err(|error| LinkError::Malformed(error.to_string()))
    }

    /// Receives one frame, as it is. Cancel-safe.
    pub async fn receive_bytes(&mut self) -> Result<Bytes, LinkError> {
        Ok(self.frames.next().await.ok_or(LinkError::Closed)?.map_err(link_error)?.freeze())
    }

    /// Discards frames until the other end drops the channel, which is its way of cancelling. Cancel-safe.
    pub async fn closed(&mut self) {
        while self.receive_bytes().await.is_ok() {}
    }
}

fn link_error(error: io::Error) -> LinkError {
    match error.get_ref() {
        Some(cause) if cause.is::<LengthDelimitedCodecError>() => LinkError::TooLarge,
        _ => LinkError::Closed,
    }
}
