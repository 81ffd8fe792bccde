//! The content of a protected path, and its stored form.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use napbox_shared::sha256_hex;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// One version of a protected file. Folders have none.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    File {
        mode: u32,
        #[serde(with = "stored_bytes")]
        bytes: Vec<u8>,
    },
    Link(#[serde(with = "stored_path")] PathBuf),
    /// Too large, unreadable or a special file, so not copied. The text changes whenever the file does.
    Opaque(String),
}

impl Content {
    /// Only the mode's execute bit counts, since git rewrites files under another umask.
    pub(crate) fn digest(&self) -> String {
        match self {
            Self::File { mode, bytes } => format!("file {} {}", mode & 0o100, sha256_hex(bytes)),
            Self::Link(target) => format!("link {}", sha256_hex(target.as_os_str().as_bytes())),
            Self::Opaque(stamp) => format!("opaque {stamp}"),
        }
    }

    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::File { bytes, .. } => Some(bytes),
            Self::Link(_) | Self::Opaque(_) => None,
        }
    }
}

pub fn digest_of(content: Option<&Content>) -> Option<String> {
    content.map(Content::digest)
}

pub fn is_same(one: Option<&Content>, other: Option<&Content>) -> bool {
    digest_of(one) == digest_of(other)
}

mod stored_bytes {
    use super::*;

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

/// A sandbox's paths need not be UTF-8.
pub mod stored_path {
    use super::*;

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        stored_bytes::serialize(path.as_os_str().as_bytes(), serializer)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<PathBuf, D::Error> {
        stored_bytes::deserialize(deserializer).map(|bytes| OsString::from_vec(bytes).into())
    }
}
