//! Bytes of any length on a channel: frames, then an empty frame, then a [`Reply`] that says whether they are whole.

use std::io::{self, Read, Write};

use bytes::Bytes;
use futures::stream;

use super::{Channel, LinkError};
use crate::bridge::{read_blocking, write_blocking};
use crate::link::{Failure, Reply};

impl Channel {
    /// Sends what `work` writes on a thread that may block. If that fails, the other end gets its error.
    pub async fn send_bulk(
        &mut self,
        work: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
    ) -> Result<(), LinkError> {
        let (mut chunks, outcome) = write_blocking(work);
        while let Some(chunk) = chunks.recv().await {
            self.send_bytes(chunk).await?;
        }
        self.send_bytes(Bytes::new()).await?;
        self.send(&outcome.await.map_err(Failure::because)).await
    }

    /// Runs `work` on a blocking thread, reading what the other end sends with [`send_bulk`](Self::send_bulk).
    pub async fn receive_bulk<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut dyn Read) -> T + Send + 'static,
    ) -> io::Result<T> {
        let chunks = stream::try_unfold(self, |channel| async move {
            let chunk = channel.receive_bytes().await.map_err(io::Error::other)?;
            if !chunk.is_empty() {
                return Ok(Some((chunk, channel)));
            }
            let outcome: Reply<()> = channel.receive().await.map_err(io::Error::other)?;
            outcome.map(|()| None).map_err(io::Error::other)
        });
        read_blocking(chunks, work).await
    }
}
