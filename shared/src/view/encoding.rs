//! Turns a text file's bytes into text.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

/// How a text is stored, with or without a byte order mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextEncoding {
    /// UTF-8, or anything else that agrees with ASCII.
    Utf8,
    Utf16Le,
    Utf16Be,
}

impl TextEncoding {
    pub fn utf16(self) -> Option<&'static Encoding> {
        match self {
            Self::Utf8 => None,
            Self::Utf16Le => Some(UTF_16LE),
            Self::Utf16Be => Some(UTF_16BE),
        }
    }

    /// The text with U+FFFD for bad bytes, and whether there were any. A byte order mark stays.
    pub fn decode(self, stored: &[u8]) -> (Cow<'_, str>, bool) {
        self.utf16().unwrap_or(UTF_8).decode_without_bom_handling(stored)
    }
}
