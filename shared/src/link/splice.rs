//! A byte stream carried on a channel. An empty frame ends one direction, and dropping the channel ends both.

use std::future::pending;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;

use super::Channel;

const PIECE_BYTES: usize = 64 << 10;

impl Channel {
    /// Copies between `stream` and the other end, which does the same, until both directions have ended.
    pub async fn splice(mut self, stream: impl AsyncRead + AsyncWrite) {
        self.limit_frames(PIECE_BYTES);
        let (mut sending, mut receiving) = self.split();
        let (mut reader, mut writer) = tokio::io::split(stream);
        let all_received = Notify::new();
        let inward = async {
            loop {
                let Ok(piece) = receiving.receive_bytes().await else { return };
                if piece.is_empty() || writer.write_all(&piece).await.is_err() {
                    break;
                }
            }
            writer.shutdown().await.ok();
            all_received.notify_one();
            receiving.closed().await;
        };
        let outward = async {
            loop {
                let mut piece = BytesMut::with_capacity(PIECE_BYTES);
                let Ok(count) = reader.read_buf(&mut piece).await else { return };
                if sending.send_bytes(piece.freeze()).await.is_err() {
                    // What the other end sent before it left is still to be delivered.
                    return pending().await;
                }
                if count == 0 {
                    return all_received.notified().await;
                }
            }
        };
        tokio::select! {
            () = inward => {}
            () = outward => {}
        }
    }
}
