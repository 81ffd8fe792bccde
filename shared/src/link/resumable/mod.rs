//! A byte stream that outlives the WebSockets that carry it.
//!
//! Each end keeps what it has sent until the other acknowledges it, and a new connection goes on at the first byte
//! that is missing. The multiplexer above never sees the gap, so no call is lost or repeated.

mod message;

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_tungstenite::WebSocketStream;

use super::ByteStream;
pub use message::{Greeting, socket_config};
use message::{Kind, MAX_PAYLOAD_BYTES, encode};

/// The most that is unacknowledged, and so the most that either end buffers.
const WINDOW_BYTES: usize = 4 << 20;
const ACKNOWLEDGE_AFTER_BYTES: u64 = 256 << 10;
/// So that a dead connection is noticed with most of the lease left for reconnecting.
const HEARTBEATS_PER_LEASE: u32 = 12;
const MISSED_HEARTBEATS: u32 = 3;
/// Proxies close connections that are idle for long.
const SLOWEST_HEARTBEAT: Duration = Duration::from_secs(20);

pub struct Session {
    outgoing: ReadHalf<DuplexStream>,
    incoming: WriteHalf<DuplexStream>,
    state: Mutex<StreamState>,
    heartbeat: Duration,
}

/// Why a connection stopped carrying the stream.
#[derive(Debug, PartialEq)]
pub enum Disconnect {
    /// The connection was lost, and another can resume the stream.
    Cut,
    /// One end has closed the stream.
    Ended,
}

#[derive(Default)]
struct StreamState {
    /// Bytes that were passed on to this end's reader.
    received: u64,
    /// Bytes that the other end has. `unacknowledged` follows them.
    acknowledged: u64,
    unacknowledged: BytesMut,
}

impl StreamState {
    /// `None` if `count` is below the last acknowledgement or above the `sent` bytes.
    fn acknowledge(&mut self, count: u64, sent: u64) -> Option<()> {
        let newly = count.checked_sub(self.acknowledged).filter(|_| count <= sent)?;
        self.unacknowledged.advance(usize::try_from(newly).ok()?);
        self.acknowledged = count;
        Some(())
    }

    fn written(&self) -> u64 {
        self.acknowledged + self.unacknowledged.len() as u64
    }

    /// The next payload from `position` on.
    fn payload_at(&self, position: u64) -> &[u8] {
        let rest = &self.unacknowledged[(position - self.acknowledged) as usize..];
        &rest[..rest.len().min(MAX_PAYLOAD_BYTES)]
    }
}

impl Session {
    /// Also gives the stream, which ends when the session is dropped.
    pub fn new(lease: Duration) -> (Self, DuplexStream) {
        let (own, stream) = tokio::io::duplex(2 * MAX_PAYLOAD_BYTES);
        let (outgoing, incoming) = tokio::io::split(own);
        let heartbeat = (lease / HEARTBEATS_PER_LEASE).min(SLOWEST_HEARTBEAT);
        (Self { outgoing, incoming, state: Mutex::default(), heartbeat }, stream)
    }

    /// What this end says first on its next connection.
    pub fn greeting(&self, secret: Bytes) -> Greeting {
        Greeting { received: self.state.lock().received, secret }
    }

    /// Carries the stream over `socket`, on which both ends have greeted. Cancel-safe.
    pub async fn carry(&mut self, socket: &mut WebSocketStream<impl ByteStream>, other: &Greeting) -> Disconnect {
        let Self { outgoing, incoming, state, heartbeat } = self;
        let state = &*state;
        let heartbeat = *heartbeat;
        let (written, mut arrived) = {
            let state = state.lock();
            (state.written(), state.received)
        };
        if state.lock().acknowledge(other.received, written).is_none() {
            return Disconnect::Cut;
        }
        let (mut sink, mut frames) = socket.split();
        let sent = Mutex::new(other.received);
        let changed = Notify::new();
        let mut last_ack = arrived;
        // Receiving never waits for this end's reader, or acknowledgements would queue behind data.
        let (inbox, mut undelivered) = mpsc::unbounded_channel::<Option<Bytes>>();

        let receiving = async {
            loop {
                let message = timeout(heartbeat * MISSED_HEARTBEATS, message::receive(&mut frames)).await.ok()?.ok()?;
                if message.kind == Kind::End {
                    inbox.send(None).ok()?;
                    return std::future::pending::<Option<()>>().await;
                }
                arrived += message.payload.len() as u64;
                let mut state = state.lock();
                state.acknowledge(message.received, *sent.lock())?;
                if arrived - state.received > WINDOW_BYTES as u64 {
                    return None;
                }
                if !message.payload.is_empty() {
                    inbox.send(Some(message.payload)).ok()?;
                }
                changed.notify_one();
            }
        };
        let delivering = async {
            while let Some(Some(mut payload)) = undelivered.recv().await {
                while !payload.is_empty() {
                    // With the reader gone the rest is dropped, and `sending` ends the stream.
                    let count = incoming.write(&payload).await.unwrap_or(payload.len());
                    payload.advance(count);
                    state.lock().received += count as u64;
                }
                changed.notify_one();
            }
        };
        let sending = async {
            let mut buffer = vec![0; MAX_PAYLOAD_BYTES];
            let mut next_heartbeat = Instant::now() + heartbeat;
            loop {
                let (frame, room) = {
                    let state = state.lock();
                    let mut sent = sent.lock();
                    let payload = state.payload_at(*sent);
                    let is_due =
                        state.received - last_ack >= ACKNOWLEDGE_AFTER_BYTES || Instant::now() >= next_heartbeat;
                    let frame = (is_due || !payload.is_empty()).then(|| {
                        *sent += payload.len() as u64;
                        (last_ack, next_heartbeat) = (state.received, Instant::now() + heartbeat);
                        encode(Kind::Data, last_ack, payload)
                    });
                    (frame, MAX_PAYLOAD_BYTES.min(WINDOW_BYTES - state.unacknowledged.len()))
                };
                if let Some(frame) = frame {
                    sink.send(frame).await.ok()?;
                    continue;
                }
                tokio::select! {
                    read = outgoing.read(&mut buffer[..room]), if room > 0 => match read {
                        Ok(count @ 1..) => state.lock().unacknowledged.extend_from_slice(&buffer[..count]),
                        _ => return sink.send(encode(Kind::End, last_ack, &[])).await.ok(),
                    },
                    () = changed.notified() => {}
                    () = sleep_until(next_heartbeat) => {}
                }
            }
        };
        tokio::select! {
            _ = receiving => Disconnect::Cut,
            () = delivering => Disconnect::Ended,
            ended = sending => ended.map_or(Disconnect::Cut, |()| Disconnect::Ended),
        }
    }
}
