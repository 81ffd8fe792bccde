//! Numbers a range of a text's lines.

use std::io::{self, BufRead, Read};

use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};

const DEFAULT_LINES: u64 = 2000;
pub const MAX_PAGE_BYTES: usize = 80_000;
const MAX_LINE_CHARS: usize = 2000;
/// Enough for one character more than is shown, and a line end.
const KEPT_LINE_BYTES: u64 = 4 * MAX_LINE_CHARS as u64 + 6;
/// How far to read past a page in order to tell how many lines there are.
const MAX_COUNTED_BYTES: u64 = 4 << 20;

/// Which lines to show. Zero means the default for either.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Window {
    /// The first line, counted from 1.
    pub offset: u64,
    pub limit: u64,
}

pub struct Page {
    /// Each with its number and a line end.
    pub numbered_lines: String,
    first: u64,
    /// The number of the last line that was shown or skipped.
    last: u64,
    /// `None` if too much text follows to count it.
    total: Option<u64>,
    has_invalid_bytes: bool,
}

impl Page {
    /// Reads `window` from a UTF-8 text, which may have invalid bytes.
    pub fn read(mut text: impl BufRead, window: Window) -> io::Result<Self> {
        let first = window.offset.max(1);
        let limit = if window.limit == 0 { DEFAULT_LINES } else { window.limit };
        let mut last = skip_lines(&mut text, first - 1)?;
        let mut numbered_lines = String::new();
        let mut has_invalid_bytes = false;
        let mut line = Vec::new();
        while last < (first - 1).saturating_add(limit)
            && numbered_lines.len() < MAX_PAGE_BYTES
            && text.by_ref().take(KEPT_LINE_BYTES).read_until(b'\n', &mut line)? > 0
        {
            if line.pop_if(|byte| *byte == b'\n').is_some() {
                line.pop_if(|byte| *byte == b'\r');
            } else {
                text.skip_until(b'\n')?;
            }
            last += 1;
            let decoded = String::from_utf8_lossy(&line);
            let (shown, mark) = match decoded.char_indices().nth(MAX_LINE_CHARS) {
                Some((cut, _)) => (&decoded[..cut], " [... line cut]"),
                None => (&*decoded, ""),
            };
            has_invalid_bytes |= shown.contains('\u{fffd}') && str::from_utf8(&line).is_err();
            numbered_lines += &format!("{last:>6}\t{shown}{mark}\n");
            line.clear();
        }
        let mut rest = text.take(MAX_COUNTED_BYTES);
        let total = last + skip_lines(&mut rest, u64::MAX)?;
        let total = (rest.limit() > 0).then_some(total);
        Ok(Self { numbered_lines, first, last, total, has_invalid_bytes })
    }

    /// The lines, with notes on any that are missing.
    pub(super) fn with_remarks(self, name: &str, encoding: &'static Encoding) -> String {
        let Self { numbered_lines: mut text, first, last, total, has_invalid_bytes } = self;
        if last == 0 {
            return format!("[{name} is empty.]");
        }
        if last < first {
            return format!("[{name} ends at line {last}, before offset {first}.]");
        }
        if has_invalid_bytes {
            text += "[Bytes that are not UTF-8 are shown as \u{fffd}. If you can tell the file's encoding, give it as \
                     `encoding`, such as windows-1252 or shift_jis.]\n";
        } else if encoding != UTF_8 && text.contains('\u{fffd}') {
            text += &format!("[Bytes that are not {} are shown as \u{fffd}.]\n", encoding.name());
        }
        if total != Some(last) {
            let of_total = total.map(|total| format!(" of {total}")).unwrap_or_default();
            text += &format!("[Lines {first} to {last}{of_total}. Go on with offset {}.]", last + 1);
        }
        text
    }
}

/// Skips at most `count` lines and returns how many it skipped.
fn skip_lines(text: &mut impl BufRead, count: u64) -> io::Result<u64> {
    let mut skipped = 0;
    while skipped < count && text.skip_until(b'\n')? > 0 {
        skipped += 1;
    }
    Ok(skipped)
}
