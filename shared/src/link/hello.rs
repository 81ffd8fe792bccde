//! The versioned hello that each end sends before the multiplexer starts.
//!
//! It is `napbox`, the version (two bytes), a length (four bytes) and that much JSON. The first eight bytes never
//! change form, so any two versions can tell that they differ.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{ByteStream, LinkError};

const MAGIC: &[u8; 6] = b"napbox";
/// May come before a hello any number of times. It renews the lease of a gateway that is kept ready.
pub const KEEP_WAITING: u8 = 0;
const VERSION: u16 = 2;
const MAX_HELLO_BYTES: u32 = 8 << 20;

pub async fn send_hello(stream: &mut impl ByteStream, body: &impl Serialize) -> Result<(), LinkError> {
    let json = serde_json::to_vec(body).map_err(|error| LinkError::Malformed(error.to_string()))?;
    let length = u32::try_from(json.len()).map_err(|_| LinkError::TooLarge)?;
    let hello = [MAGIC.as_slice(), &VERSION.to_be_bytes(), &length.to_be_bytes(), &json].concat();
    stream.write_all(&hello).await.map_err(|_| LinkError::Closed)?;
    stream.flush().await.map_err(|_| LinkError::Closed)
}

/// Receives the other end's hello, and nothing past it.
pub async fn receive_hello<T: DeserializeOwned>(stream: &mut impl ByteStream) -> Result<T, LinkError> {
    let mut header = [0; 12];
    stream.read_exact(&mut header).await.map_err(|_| LinkError::Closed)?;
    let [magic @ .., version_high, version_low, _, _, _, _] = header;
    let [_, _, _, _, _, _, _, _, length @ ..] = header;
    let version = u16::from_be_bytes([version_high, version_low]);
    let length = u32::from_be_bytes(length);
    if &magic != MAGIC {
        let start = String::from_utf8_lossy(&header);
        return Err(LinkError::Malformed(format!("it began with {start:?}, so it is not napbox")));
    }
    if version != VERSION {
        return Err(LinkError::Malformed(format!(
            "it speaks link version {version} and this end speaks {VERSION}; use the gateway that \
             `napbox gateway --output FILE` writes"
        )));
    }
    if length > MAX_HELLO_BYTES {
        return Err(LinkError::Malformed(format!("its hello is over {} MiB", MAX_HELLO_BYTES >> 20)));
    }
    let mut json = vec![0; length as usize];
    stream.read_exact(&mut json).await.map_err(|_| LinkError::Closed)?;
    serde_json::from_slice(&json).map_err(|error| LinkError::Malformed(error.to_string()))
}
