//! Lets blocking code, such as a tar reader or writer, use an asynchronous stream.

use std::io::{self, BufWriter, Read, Write};
use std::pin::pin;

use crate::task::spawn_blocking;
use bytes::{Buf, Bytes};
use futures::{Stream, StreamExt};
use tokio::sync::mpsc;

pub const CHUNK_BYTES: usize = 64 << 10;

/// Runs `work` over `input` on a thread that may block. If the caller is dropped, its next read fails.
///
/// An error from `input` takes precedence over the result of `work`.
pub async fn read_blocking<T: Send + 'static, E: From<io::Error>>(
    input: impl Stream<Item = Result<Bytes, E>>,
    work: impl FnOnce(&mut dyn Read) -> T + Send + 'static,
) -> Result<T, E> {
    let (sender, chunks) = mpsc::channel(2);
    let mut working = spawn_blocking(move || work(&mut ChunkReader { chunks, current: Some(Bytes::new()) }));
    let feeding = async move {
        let mut input = pin!(input);
        loop {
            let chunk = input.next().await.transpose()?;
            let is_end = chunk.is_none();
            if sender.send(chunk).await.is_err() || is_end {
                return Ok::<_, E>(());
            }
        }
    };
    let fed = tokio::select! {
        outcome = &mut working => return Ok(outcome.map_err(io::Error::from)?),
        fed = feeding => fed,
    };
    let outcome = working.await.map_err(io::Error::from)?;
    fed.map(|()| outcome)
}

/// Runs `work` on a thread that may block. Gives what it writes, in pieces that are never empty, and its outcome.
///
/// Once the pieces are dropped, its next write fails.
pub(crate) fn write_blocking(
    work: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
) -> (mpsc::Receiver<Bytes>, impl Future<Output = io::Result<()>>) {
    let (sender, chunks) = mpsc::channel(2);
    let working = spawn_blocking(move || {
        let mut output = BufWriter::with_capacity(CHUNK_BYTES, ChunkWriter(sender));
        work(&mut output)?;
        output.flush()
    });
    (chunks, async { working.await? })
}

/// The end is a message of its own, so that a stream that breaks off never looks complete.
struct ChunkReader {
    chunks: mpsc::Receiver<Option<Bytes>>,
    current: Option<Bytes>,
}

impl Read for ChunkReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.as_ref().is_some_and(Bytes::is_empty) {
            self.current = self.chunks.blocking_recv().ok_or(io::ErrorKind::ConnectionAborted)?;
        }
        let Some(current) = &mut self.current else { return Ok(0) };
        let count = buffer.len().min(current.len());
        current.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

struct ChunkWriter(mpsc::Sender<Bytes>);

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        if !chunk.is_empty() {
            self.0.blocking_send(Bytes::copy_from_slice(chunk)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
