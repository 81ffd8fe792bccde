//! Lets an archive be read from a caller's asynchronous stream.

use std::io::Read;

use anyhow::Result;
use napbox_shared::bridge::{self, CHUNK_BYTES};
use tokio::io::AsyncRead;
use tokio_util::io::ReaderStream;

use crate::ErrorKind;

/// As [`bridge::read_blocking`]. A stream that breaks off is its sender's fault.
pub async fn read_blocking<T: Send + 'static>(
    input: impl AsyncRead,
    work: impl FnOnce(&mut dyn Read) -> Result<T> + Send + 'static,
) -> Result<T> {
    let reading = bridge::read_blocking(ReaderStream::with_capacity(input, CHUNK_BYTES), work);
    reading.await.map_err(|error| ErrorKind::Invalid.error(format!("cannot read it: {error}")))?
}
