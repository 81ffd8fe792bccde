//! Keeps the head and the tail of a stream, in constant memory.

use std::collections::VecDeque;

/// The most output in one report, both streams together.
pub const SHOWN_BYTES: usize = 30_000;
pub const HALF: usize = SHOWN_BYTES / 2;

#[derive(Clone, Default)]
pub struct Excerpt {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    pub length: u64,
}

impl Excerpt {
    pub fn push(&mut self, bytes: &[u8]) {
        self.length += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(HALF - self.head.len()));
        self.head.extend(head);
        let rest = &rest[rest.len().saturating_sub(HALF)..];
        self.tail.drain(..(self.tail.len() + rest.len()).saturating_sub(HALF));
        self.tail.extend(rest);
    }

    pub fn take(&mut self, room: usize, more_may_come: bool) -> String {
        let Self { head: mut kept, tail, length } = std::mem::take(self);
        kept.extend(tail);
        let held_back = if more_may_come { unfinished_character(&kept) } else { 0 };
        let (shown, held) = kept.split_at(kept.len() - held_back);
        self.push(held);
        if length <= room as u64 {
            return String::from_utf8_lossy(shown).into_owned();
        }
        let head = without_partial_end(&kept[..room / 2]);
        let tail = without_partial_start(&shown[kept.len() - room / 2..]);
        let left_out = length - (head.len() + tail.len() + held_back) as u64;
        let head = String::from_utf8_lossy(head);
        let tail = String::from_utf8_lossy(tail);
        let line_end = if head.ends_with('\n') { "" } else { "\n" };
        format!("{head}{line_end}[... {left_out} bytes left out ...]\n{tail}")
    }
}

/// How far from a cut to look for a line end to cut at instead.
const LINE_SEARCH_BYTES: usize = 500;

fn without_partial_end(bytes: &[u8]) -> &[u8] {
    match bytes.iter().rev().take(LINE_SEARCH_BYTES).position(|byte| *byte == b'\n') {
        Some(partial_line) => &bytes[..bytes.len() - partial_line],
        None => &bytes[..bytes.len() - unfinished_character(bytes)],
    }
}

fn without_partial_start(bytes: &[u8]) -> &[u8] {
    match bytes.iter().take(LINE_SEARCH_BYTES).position(|byte| *byte == b'\n') {
        Some(line_end) => &bytes[line_end + 1..],
        None => &bytes[bytes.iter().take(3).take_while(|byte| *byte & 0xc0 == 0x80).count()..],
    }
}

/// How many of the last bytes begin a UTF-8 character without finishing it.
pub fn unfinished_character(bytes: &[u8]) -> usize {
    let is_unfinished = |count: &usize| {
        str::from_utf8(&bytes[bytes.len() - count..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (1..=bytes.len().min(3)).find(is_unfinished).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_split_between_reports_stays_whole() {
        let mut excerpt = Excerpt::default();
        let bytes = "a€".as_bytes();
        excerpt.push(&bytes[..3]);
        assert_eq!(excerpt.take(SHOWN_BYTES, true), "a");
        excerpt.push(&bytes[3..]);
        assert_eq!(excerpt.take(SHOWN_BYTES, true), "€");
    }

    #[test]
    fn every_byte_is_shown_or_counted_whatever_the_chunks() {
        for chunk in [1, 7, 4096, HALF, 65536] {
            for characters in [0, 5000, 5001, 10_000, 10_001, 40_000] {
                for room in [HALF, HALF + 1, SHOWN_BYTES] {
                    let text = "€".repeat(characters);
                    let mut excerpt = Excerpt::default();
                    text.as_bytes().chunks(chunk).for_each(|bytes| excerpt.push(bytes));
                    let taken = excerpt.take(room, false);
                    let left_out = taken.split(' ').nth(1).map_or(0, |n| n.parse().unwrap());
                    let shown = 3 * taken.matches('€').count();
                    assert_eq!(shown + left_out, text.len());
                    assert!(shown <= room && !taken.contains('\u{fffd}'));
                }
            }
        }
    }
}
