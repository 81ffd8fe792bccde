//! Replaces a string in a text, leaving every other byte as it is.

use std::borrow::Cow;

use anyhow::{Result, bail};
use memchr::{memchr, memmem, memrchr};
use napbox_shared::protocol::EditFile;

use super::text_format::{with_crlf, with_lf};
use super::{ensure_editable_size, mismatch};

pub struct Edited {
    pub text: Vec<u8>,
    pub count: usize,
    /// Where the first replacement begins, counted from 1.
    pub first_line: u64,
}

/// LF and CRLF match each other, and new lines end as the line that they join does.
///
/// An `old` that spells out a CR and occurs just so is an edit of line ends, and is taken literally.
pub fn replace(text: &[u8], edit: &EditFile) -> Result<Edited> {
    let old = edit.old.as_bytes();
    let new = edit.new.as_bytes();
    let is_literal = !text.contains(&b'\r') && !old.contains(&b'\r') || old.contains(&b'\r') && has(text, old);
    let (searched, old): (Cow<[u8]>, Cow<[u8]>) = match is_literal {
        true => (text.into(), old.into()),
        false => (with_lf(text).into(), with_lf(old).into()),
    };
    let Some(first) = memmem::find(&searched, &old) else {
        bail!(mismatch::explain_absence(&searched, edit));
    };
    if !edit.replace_all && has(&searched[first + 1..], &old) {
        bail!(mismatch::explain_ambiguity(&searched, &old));
    }
    let count = memmem::find_iter(&searched, &old).count();
    ensure_editable_size((text.len() - count * old.len()).saturating_add(count * new.len()))?;

    let new_with_crlf = with_crlf(new);
    let mut edited = Vec::with_capacity(text.len());
    let mut done = 0;
    let mut searched_done = 0;
    let last_line_end = memrchr(b'\n', text).unwrap_or(0);
    let mut line_end = 0;
    let advance = |from: usize, distance: usize| match is_literal {
        true => from + distance,
        false => (0..distance).fold(from, |at, _| at + 1 + usize::from(is_crlf_at(text, at))),
    };
    for found in memmem::find_iter(&searched, &old) {
        let start = advance(done, found - searched_done);
        // Remembered, or many matches on one long line would each search to its end.
        if line_end <= start {
            let rest = text.get(start..last_line_end).unwrap_or_default();
            line_end = memchr(b'\n', rest).map_or(last_line_end, |end| start + end);
        }
        let is_crlf = !is_literal && is_crlf_at(text, line_end.saturating_sub(1));
        edited.extend(&text[done..start]);
        edited.extend(if is_crlf { &new_with_crlf } else { new });
        (done, searched_done) = (advance(start, old.len()), found + old.len());
    }
    edited.extend(&text[done..]);
    Ok(Edited { text: edited, count, first_line: mismatch::line_at(&searched, first) })
}

fn has(text: &[u8], part: &[u8]) -> bool {
    memmem::find(text, part).is_some()
}

fn is_crlf_at(text: &[u8], at: usize) -> bool {
    text[at..].starts_with(b"\r\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_ends_stay_as_the_file_has_them() {
        for (text, old, new, expected) in [
            ("a\r\nb\r\nc", "a\nb", "x\ny\nz", "x\r\ny\r\nz\r\nc"),
            ("a\r\nb\r\n", "\nb", "", "a\r\n"),
            ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
            ("a\nb\r\na\r\n", "a", "1\n2", "1\n2\nb\r\n1\r\n2\r\n"),
            ("a\nb\n", "a\r\nb", "c", "c\n"),
            ("a\r\nb\r\n", "\r\n", "\n", "a\nb\n"),
            ("a\r\r\nb\rc", "b", "d", "a\r\r\nd\rc"),
        ] {
            let edit =
                EditFile { path: String::new(), old: old.into(), new: new.into(), replace_all: true, encoding: None };
            assert_eq!(replace(text.as_bytes(), &edit).unwrap().text, expected.as_bytes(), "{text:?}");
        }
    }
}
