//! How a text file is stored, which a change to its text must keep.

use anyhow::{Result, ensure};
use napbox_shared::view::{Kind, SNIFFED_BYTES, TextEncoding};

#[derive(Clone, Copy)]
pub struct TextFormat {
    encoding: TextEncoding,
    /// Its byte order mark, or nothing.
    bom: &'static [u8],
}

impl TextFormat {
    /// Anything that is not UTF-16 counts as UTF-8, whose bytes pass through untouched.
    pub fn of(stored: &[u8]) -> Self {
        let encoding = Kind::of(&stored[..stored.len().min(SNIFFED_BYTES as usize)]).encoding();
        let bom: &[u8] = match encoding {
            TextEncoding::Utf8 => b"\xef\xbb\xbf",
            TextEncoding::Utf16Le => b"\xff\xfe",
            TextEncoding::Utf16Be => b"\xfe\xff",
        };
        Self { encoding, bom: if stored.starts_with(bom) { bom } else { b"" } }
    }

    /// The text without its mark, and in UTF-8 if it was UTF-16.
    pub fn decode(self, mut stored: Vec<u8>) -> Result<Vec<u8>> {
        stored.drain(..self.bom.len());
        if self.encoding == TextEncoding::Utf8 {
            return Ok(stored);
        }
        let (text, is_damaged) = self.encoding.decode(&stored);
        ensure!(!is_damaged, "it looks like UTF-16 but is not valid; fix it with iconv first");
        Ok(text.into_owned().into_bytes())
    }

    pub fn encode(self, mut text: Vec<u8>) -> Result<Vec<u8>> {
        let to_bytes = match self.encoding {
            TextEncoding::Utf8 => {
                text.splice(..0, self.bom.iter().copied());
                return Ok(text);
            }
            TextEncoding::Utf16Le => u16::to_le_bytes,
            TextEncoding::Utf16Be => u16::to_be_bytes,
        };
        let units = str::from_utf8(&text)?.encode_utf16();
        Ok(self.bom.iter().copied().chain(units.flat_map(to_bytes)).collect())
    }
}

/// Converts `text` to the format of the file that begins with `start`, and lists what was preserved.
///
/// `read` shows none of this, so a model that rewrites a file cannot be expected to repeat it.
pub fn conform(mut text: Vec<u8>, start: &[u8]) -> Result<(Vec<u8>, Vec<&'static str>)> {
    let mut kept = Vec::new();
    if !matches!(Kind::of(start), Kind::Text(_)) {
        return Ok((text, kept));
    }
    let text_format = TextFormat::of(start);
    let (old_text, _) = text_format.encoding.decode(start);
    let crlf_count = old_text.matches("\r\n").count();
    let is_all_crlf = crlf_count > 0 && crlf_count == old_text.matches('\n').count();
    if is_all_crlf && text.contains(&b'\n') && !text.contains(&b'\r') {
        text = with_crlf(&text);
        kept.push("CRLF line ends");
    }
    if !text_format.bom.is_empty() && text.starts_with("\u{feff}".as_bytes()) {
        text.drain(..3);
    }
    if text_format.encoding != TextEncoding::Utf8 {
        kept.push("UTF-16 encoding");
    } else if !text_format.bom.is_empty() {
        kept.push("byte order mark");
    }
    Ok((text_format.encode(text)?, kept))
}

pub fn with_crlf(text: &[u8]) -> Vec<u8> {
    let mut converted = Vec::with_capacity(text.len());
    for &byte in text {
        if byte == b'\n' && converted.last() != Some(&b'\r') {
            converted.push(b'\r');
        }
        converted.push(byte);
    }
    converted
}

pub fn with_lf(text: &[u8]) -> Vec<u8> {
    let mut converted = Vec::with_capacity(text.len());
    let mut copied = 0;
    for carriage_return in memchr::memmem::find_iter(text, b"\r\n") {
        converted.extend(&text[copied..carriage_return]);
        copied = carriage_return + 1;
    }
    converted.extend(&text[copied..]);
    converted
}
