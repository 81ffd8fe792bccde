//! Reads a text in whatever encoding it was saved.

use std::borrow::Cow;
use std::fs::File;
use std::io;

use encoding_rs::{UTF_8, WINDOWS_1252};
use napbox_shared::view::Kind;

use crate::folder::read_start;

pub struct Text {
    /// Without a byte order mark, and with `\n` for each line end.
    pub content: String,
    /// It is neither UTF-8 nor UTF-16, so some letters may be wrong.
    pub is_guess: bool,
}

impl Text {
    /// The first `bytes` of `file`, which has at least that many.
    pub fn read(file: &File, bytes: u64) -> io::Result<Self> {
        let stored = read_start(file, bytes)?;
        let utf16 = Some(Kind::of_document(&stored).encoding()).filter(|encoding| *encoding != UTF_8);
        // A UTF-8 sequence that is truncated at the end of the input does not indicate another encoding.
        let is_guess = utf16.is_none() && str::from_utf8(&stored).is_err_and(|error| error.error_len().is_some());
        let is_legacy = is_guess && stored.utf8_chunks().all(|chunk| chunk.valid().is_ascii());
        let (text, ..) = utf16.unwrap_or(if is_legacy { WINDOWS_1252 } else { UTF_8 }).decode(&stored);
        let content = if memchr::memchr(b'\r', text.as_bytes()).is_some() {
            text.replace("\r\n", "\n").replace('\r', "\n")
        } else {
            text.into()
        };
        Ok(Self { content, is_guess })
    }
}

/// Removes ANSI colour codes, which a file has if it was saved from a program's output.
pub fn strip_ansi(text: &str) -> Cow<'_, str> {
    const START: &str = "\x1b[";
    // One character is much quicker to look for, and each skill passes here at each start.
    let found = text.contains('\x1b').then(|| text.split_once(START)).flatten();
    let Some((first, rest)) = found else { return text.into() };
    let mut plain = first.to_owned();
    for piece in rest.split(START) {
        match piece.trim_start_matches(|letter| matches!(letter, '0'..='9' | ';' | ':')).strip_prefix(['m', 'K']) {
            Some(after_code) => plain += after_code,
            None => plain.extend([START, piece]),
        }
    }
    plain.into()
}
