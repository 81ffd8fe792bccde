//! The paths of offloads, relative to the workdir. They are unique per id, and need no shell quoting.

use std::path::PathBuf;

use napbox_base::{Error, ErrorKind, OWN_FOLDER, media_types};
use napbox_shared::sha256_hex;

use crate::host_files::{DATA_FOLDER, SESSIONS_FOLDER};

const MAX_ID_BYTES: usize = 1024;
const MAX_SPELLED_BYTES: usize = 128;

pub struct Session(PathBuf);

/// The candidate paths for a result that is offloaded under one id.
pub struct ResultPaths {
    stem: String,
    extension: &'static str,
}

impl Session {
    pub fn new(id: &str) -> Result<Self, Error> {
        Ok(Self([OWN_FOLDER, SESSIONS_FOLDER, &file_name("session id", id)?].iter().collect()))
    }

    pub fn context(&self) -> PathBuf {
        self.0.join("context.jsonl")
    }

    pub fn result(&self, id: &str, extension: &'static str) -> Result<ResultPaths, Error> {
        let stem = format!("{}/tool_result-{}", self.0.display(), file_name("tool result's id", id)?);
        Ok(ResultPaths { stem, extension })
    }
}

impl ResultPaths {
    pub fn first(&self) -> PathBuf {
        format!("{}.{}", self.stem, self.extension).into()
    }

    /// The path for `content` when the first path holds different content.
    pub fn other(&self, content: &[u8]) -> PathBuf {
        format!("{}+{}.{}", self.stem, &sha256_hex(content)[..32], self.extension).into()
    }
}

pub fn blob_path(content: &[u8], media_type: &str) -> PathBuf {
    let name = format!("{}.{}", sha256_hex(content), media_types::extension(media_type));
    [OWN_FOLDER, DATA_FOLDER, &name].iter().collect()
}

/// Escapes with `=`, since a `%` would need escaping again in a URL.
fn file_name(what: &str, id: &str) -> Result<String, Error> {
    if !(1..=MAX_ID_BYTES).contains(&id.len()) {
        let message = format!("the {what} must have 1 to {MAX_ID_BYTES} bytes, and has {}", id.len());
        return Err(ErrorKind::Invalid.error(message));
    }
    let mut name = String::new();
    for byte in id.bytes() {
        match byte.is_ascii_alphanumeric() || b"-_@".contains(&byte) || (byte == b'.' && !name.is_empty()) {
            true => name.push(byte.into()),
            false => name += &format!("={byte:02X}"),
        }
    }
    Ok(if name.len() > MAX_SPELLED_BYTES { format!("{}+{}", &name[..64], sha256_hex(id)) } else { name })
}
