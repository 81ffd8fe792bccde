//! Turns a text file's bytes into text.

use std::io::Read;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Reads `stored` as UTF-8 without a byte order mark. Bad bytes in UTF-8 pass through, and others become U+FFFD.
pub fn decoding(stored: impl Read, encoding: &'static Encoding) -> impl Read {
    let other = Some(encoding).filter(|encoding| *encoding != UTF_8);
    DecodeReaderBytesBuilder::new().encoding(other).utf8_passthru(true).strip_bom(true).build(stored)
}
