//! The binary WebSocket messages of a resumable stream.
//!
//! Each is a kind (one byte), how much of the stream its sender has received (eight bytes) and a payload.

use bytes::{Buf, Bytes};
use futures::{SinkExt, Stream, StreamExt};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message as Frame};

use crate::link::{ByteStream, LinkError};

/// Far below what the vendors' proxies take.
pub(super) const MAX_PAYLOAD_BYTES: usize = 64 << 10;
const HEADER_BYTES: usize = 9;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// The first on each connection, in version 1. The host's payload is the secret.
    Greeting = 1,
    /// Without a payload it is an acknowledgement, or a heartbeat.
    Data = 2,
    /// The stream is over, so nobody is to reconnect.
    End = 3,
}

pub(super) struct Message {
    pub kind: Kind,
    pub received: u64,
    pub payload: Bytes,
}

/// What an end says first on each connection.
pub struct Greeting {
    /// How much of the stream it has.
    pub received: u64,
    /// Empty from the gateway.
    pub secret: Bytes,
}

/// The limits of both ends.
pub fn socket_config() -> WebSocketConfig {
    let limit = Some(HEADER_BYTES + MAX_PAYLOAD_BYTES);
    WebSocketConfig::default().max_message_size(limit).max_frame_size(limit)
}

impl Greeting {
    pub async fn send(&self, socket: &mut WebSocketStream<impl ByteStream>) -> Result<(), LinkError> {
        socket.send(encode(Kind::Greeting, self.received, &self.secret)).await.map_err(|_| LinkError::Closed)
    }

    pub async fn receive(socket: &mut WebSocketStream<impl ByteStream>) -> Result<Self, LinkError> {
        match receive(socket).await? {
            Message { kind: Kind::Greeting, received, payload } => Ok(Self { received, secret: payload }),
            _ => Err(LinkError::Malformed("it did not begin with a greeting".into())),
        }
    }
}

pub(super) fn encode(kind: Kind, received: u64, payload: &[u8]) -> Frame {
    Frame::binary([&[kind as u8][..], &received.to_be_bytes(), payload].concat())
}

pub(super) async fn receive(
    frames: &mut (impl Stream<Item = tungstenite::Result<Frame>> + Unpin),
) -> Result<Message, LinkError> {
    let foreign = || LinkError::Malformed("it is not napbox of this version".into());
    let mut payload = loop {
        match frames.next().await {
            Some(Ok(Frame::Binary(bytes))) if bytes.len() >= HEADER_BYTES => break bytes,
            Some(Ok(Frame::Ping(_) | Frame::Pong(_))) => {}
            Some(Ok(Frame::Close(_)) | Err(_)) | None => return Err(LinkError::Closed),
            Some(Ok(_)) => return Err(foreign()),
        }
    };
    let number = payload.get_u8();
    let received = payload.get_u64();
    let kind = [Kind::Greeting, Kind::Data, Kind::End].into_iter().find(|kind| *kind as u8 == number);
    Ok(Message { kind: kind.ok_or_else(foreign)?, received, payload })
}
