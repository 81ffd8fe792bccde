//! How a text file is stored, which a change to its text must keep.

use anyhow::{Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use memchr::memmem;
use napbox_shared::protocol::EditFile;
use napbox_shared::view::{Kind, SNIFFED_BYTES};

const NAME_THE_ENCODING: &str = "Give its `encoding`, such as windows-1252, shift_jis or gbk; `read` takes it too";

#[derive(Clone, Copy)]
pub struct TextFormat {
    encoding: &'static Encoding,
    has_bom: bool,
}

impl TextFormat {
    /// Fails if `edit` could damage the file. The bytes of a file that counts as UTF-8 pass through untouched.
    pub fn for_edit(stored: &[u8], edit: &EditFile) -> Result<Self> {
        let encoding = match Kind::as_named(start_of(stored), edit.encoding) {
            Kind::Text(encoding) => encoding,
            Kind::Unknown => {
                bail!("it holds a NUL, so it may not be text. If it is, give its `encoding`, such as utf-8")
            }
            _ => bail!("it is a binary file, which an edit would damage; change it with a command"),
        };
        ensure!(
            encoding.output_encoding() == UTF_8 || stored.is_ascii() || str::from_utf8(stored).is_err(),
            "it is UTF-8, not {}; leave out `encoding`",
            encoding.name()
        );
        if encoding == UTF_8 && !is_utf8(stored) {
            ensure!(
                is_safe_in_any_encoding(stored, edit),
                "it is not UTF-8, so this edit could damage it. {NAME_THE_ENCODING}"
            );
        }
        Ok(Self { encoding, has_bom: Encoding::for_bom(stored).is_some() })
    }

    /// The text without its mark, in UTF-8. Fails unless [`encode`](Self::encode) would give the same bytes back.
    pub fn decode(self, mut stored: Vec<u8>) -> Result<Vec<u8>> {
        let bom_length = Encoding::for_bom(&stored).map_or(0, |(_, length)| length);
        if self.encoding == UTF_8 {
            stored.drain(..bom_length);
            return Ok(stored);
        }
        let name = self.encoding.name();
        let (text, is_damaged) = self.encoding.decode_without_bom_handling(&stored[bom_length..]);
        ensure!(!is_damaged, "it is not valid {name}; give the right `encoding`, or fix it with iconv first");
        let text = text.into_owned().into_bytes();
        ensure!(
            self.encode(text.clone()).is_ok_and(|again| again == stored),
            "{name} has two spellings for some of its characters, so an edit would change other bytes too; use a command"
        );
        Ok(text)
    }

    pub fn encode(self, mut text: Vec<u8>) -> Result<Vec<u8>> {
        if self.has_bom {
            text.splice(..0, "\u{feff}".bytes());
        }
        if self.encoding == UTF_8 {
            return Ok(text);
        }
        let text = str::from_utf8(&text)?;
        if self.is_utf16() {
            let to_bytes = if self.encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
            return Ok(text.encode_utf16().flat_map(to_bytes).collect());
        }
        let (stored, ..) = self.encoding.encode(text);
        // The encoder replaces what it lacks, some characters without saying so.
        let (again, _) = self.encoding.decode_without_bom_handling(&stored);
        match text.chars().zip(again.chars()).find(|(given, kept)| given != kept) {
            Some((lacking, _)) => bail!(
                "{} has no {lacking:?} (U+{:04X}); use another character, or convert the file to UTF-8",
                self.encoding.name(),
                u32::from(lacking)
            ),
            None => Ok(stored.into_owned()),
        }
    }

    fn is_utf16(self) -> bool {
        [UTF_16LE, UTF_16BE].contains(&self.encoding)
    }
}

/// Converts `text` to the format of the file `old` that it replaces, or to the `named` encoding, and says what it did.
///
/// `read` shows none of this, so a model that rewrites a file cannot be expected to repeat it.
pub fn conform(mut text: Vec<u8>, old: &[u8], named: Option<&'static Encoding>) -> Result<(Vec<u8>, String)> {
    let old = if matches!(Kind::of(start_of(old)), Kind::Text(_) | Kind::Unknown) { old } else { b"" };
    let old_encoding = Kind::of(start_of(old)).encoding();
    let encoding = named.filter(|named| *named != UTF_8).unwrap_or(old_encoding);
    if encoding == UTF_8 && !text.is_ascii() && !is_utf8(old) {
        let repeats_bad_bytes = memmem::find(&text, "\u{fffd}".as_bytes()).is_some();
        ensure!(
            named.is_some() && !repeats_bad_bytes,
            "it is not UTF-8, so this would lose or recode its letters. {NAME_THE_ENCODING}. To convert it, give utf-8 \
             and a text without \u{fffd}"
        );
    }
    let (mut kept, mut remark) = (Vec::new(), String::new());
    let (old_text, _) = old_encoding.decode_without_bom_handling(start_of(old));
    let crlf_count = old_text.matches("\r\n").count();
    let is_all_crlf = crlf_count > 0 && crlf_count == old_text.matches('\n').count();
    if is_all_crlf && text.contains(&b'\n') && !text.contains(&b'\r') {
        text = with_crlf(&text);
        kept.push("CRLF line ends");
    }
    let mut text_format = TextFormat { encoding, has_bom: Encoding::for_bom(old).is_some() };
    if encoding != old_encoding {
        text_format.has_bom = text_format.is_utf16();
        if old_encoding != UTF_8 || !old.is_ascii() && is_utf8(old) {
            remark = format!(" It was {}, and is now {}.", old_encoding.name(), encoding.name());
        } else {
            remark = format!(" It is stored in {}.", encoding.name());
        }
    } else if text_format.is_utf16() {
        kept.push("UTF-16 encoding");
    } else if text_format.has_bom {
        kept.push("byte order mark");
    }
    if text_format.has_bom && text.starts_with("\u{feff}".as_bytes()) {
        text.drain(..3);
    }
    if !kept.is_empty() {
        remark += &format!(" It keeps its {}; `encoding` base64 writes exact bytes.", kept.join(" and "));
    }
    Ok((text_format.encode(text)?, remark))
}

fn start_of(stored: &[u8]) -> &[u8] {
    &stored[..stored.len().min(SNIFFED_BYTES as usize)]
}

fn is_utf8(stored: &[u8]) -> bool {
    str::from_utf8(stored).is_ok() && !is_iso_2022(stored)
}

/// ISO-2022-JP spells its characters in ASCII bytes, after this escape.
fn is_iso_2022(stored: &[u8]) -> bool {
    memmem::find(stored, b"\x1b$B").is_some() && stored.is_ascii()
}

/// Encodings agree on ASCII, but in some a byte from `0` up can also be the second half of a character.
fn is_safe_in_any_encoding(stored: &[u8], edit: &EditFile) -> bool {
    let first_line = edit.old.lines().next().unwrap_or_default().as_bytes();
    let may_be_second_half = first_line.first().is_some_and(|byte| *byte >= b'0');
    let follows_other_byte = |at: usize| stored[..at].last().is_some_and(|byte| !byte.is_ascii());
    edit.old.is_ascii()
        && edit.new.is_ascii()
        && !is_iso_2022(stored)
        && !(may_be_second_half && memmem::find_iter(stored, first_line).any(follows_other_byte))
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
