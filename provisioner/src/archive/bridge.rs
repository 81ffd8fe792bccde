//! Lets blocking code use a caller's asynchronous stream.

use std::io::{self, Read};
use std::pin::pin;

use anyhow::Result;
use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use crate::ErrorKind;

const CHUNK_BYTES: usize = 64 << 10;

/// Runs `work` over `input` on a thread that may block. If the caller is dropped, its next read fails.
pub async fn read_blocking<T: Send + 'static>(
    input: impl AsyncRead,
    work: impl FnOnce(&mut dyn Read) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, chunks) = mpsc::channel(2);
    let mut working =
        spawn_blocking(move || work(&mut ChunkReader { chunks, current: Bytes::new(), has_ended: false }));
    let feeding = async move {
        let mut input = pin!(input);
        loop {
            let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
            let count = input.read_buf(&mut chunk).await?;
            if sender.send(chunk.freeze()).await.is_err() || count == 0 {
                return io::Result::Ok(());
            }
        }
    };
    let fed = tokio::select! {
        outcome = &mut working => return outcome?,
        fed = feeding => fed,
    };
    let outcome = working.await?;
    fed.map_err(|error| ErrorKind::Invalid.error(format!("cannot read it: {error}")))?;
    outcome
}

/// An empty chunk is the end, so that a stream that breaks off never looks complete.
struct ChunkReader {
    chunks: mpsc::Receiver<Bytes>,
    current: Bytes,
    has_ended: bool,
}

impl Read for ChunkReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() && !self.has_ended {
            self.current = self.chunks.blocking_recv().ok_or(io::ErrorKind::ConnectionAborted)?;
            self.has_ended = self.current.is_empty();
        }
        let count = buffer.len().min(self.current.len());
        self.current.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}
