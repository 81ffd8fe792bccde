//! One operation's conversation: frames of bounded size, each a JSON message or plain bytes.

use std::any::Any;
use std::io;

use bytes::Bytes;
use futures::stream::{SplitSink, SplitStream};
use futures::{Sink, SinkExt, Stream, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::OwnedSemaphorePermit;

use super::LinkError;
use super::frames::{Frames, Room};

/// The largest JSON-RPC message that is relayed, in either direction.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// The largest frame: a whole MCP message and the request around it.
pub const MAX_FRAME_BYTES: usize = MAX_MESSAGE_BYTES + (1 << 20);
/// Room for the largest page of a listing, and for the digests of the most skills.
const MAX_FRAME_VALUES: usize = 250_000;

/// A two-way sequence of frames, or one way of it. What was sent before it is dropped still arrives.
#[derive(Debug)]
pub struct Channel<F = Frames> {
    frames: F,
    /// Dropped with the channel, or with its receiving half.
    held: Vec<Box<dyn Any + Send + Sync>>,
}

impl Channel {
    pub(super) fn new(stream: yamux::Stream, room: &Room, slot: Option<OwnedSemaphorePermit>) -> Self {
        let mut channel = Self { frames: Frames::new(stream, room.clone(), MAX_FRAME_BYTES), held: Vec::new() };
        slot.into_iter().for_each(|slot| channel.hold(slot));
        channel
    }

    /// Keeps `value` until the operation is over.
    pub fn hold(&mut self, value: impl Any + Send + Sync) {
        self.held.push(Box::new(value));
    }

    /// Refuses frames over `bytes` from now on, in both directions.
    pub fn limit_frames(&mut self, bytes: usize) {
        self.frames.limit = bytes;
    }

    /// Its sending and its receiving half, for operations in which both ends may talk at once.
    pub fn split(self) -> (Channel<SplitSink<Frames, Bytes>>, Channel<SplitStream<Frames>>) {
        let (sending, receiving) = self.frames.split();
        (Channel { frames: sending, held: Vec::new() }, Channel { frames: receiving, held: self.held })
    }
}

impl<F: Sink<Bytes, Error = io::Error> + Unpin> Channel<F> {
    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), LinkError> {
        let json = serde_json::to_vec(message).map_err(malformed)?;
        self.send_bytes(json.into()).await
    }

    pub async fn send_bytes(&mut self, bytes: Bytes) -> Result<(), LinkError> {
        self.frames.send(bytes).await.map_err(link_error)
    }
}

impl<F: Stream<Item = io::Result<Bytes>> + Unpin> Channel<F> {
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, LinkError> {
        let frame = self.receive_bytes().await?;
        serde_json::from_slice(&frame).map_err(malformed)
    }

    /// Like [`receive`](Self::receive), for a `T` with lists or maps, which the other end could fill with small things.
    pub async fn receive_counted<T: DeserializeOwned>(&mut self) -> Result<T, LinkError> {
        let frame = self.receive_bytes().await?;
        let parsed = crate::json::check_count(&frame, MAX_FRAME_VALUES).and_then(|()| serde_json::from_slice(&frame));
        parsed.map_err(malformed)
    }

    /// Receives one frame, as it is. Cancel-safe.
    pub async fn receive_bytes(&mut self) -> Result<Bytes, LinkError> {
        self.frames.next().await.ok_or(LinkError::Closed)?.map_err(link_error)
    }

    /// Discards frames until the other end drops the channel, which is its way of cancelling. Cancel-safe.
    pub async fn closed(&mut self) {
        while self.receive_bytes().await.is_ok() {}
    }
}

/// The parser's error may quote a whole frame.
fn malformed(error: serde_json::Error) -> LinkError {
    LinkError::Malformed(format!("{:.500}", error.to_string()))
}

fn link_error(error: io::Error) -> LinkError {
    if error.kind() == io::ErrorKind::FileTooLarge { LinkError::TooLarge } else { LinkError::Closed }
}
