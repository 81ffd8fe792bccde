//! Both streams of a command as one plain text for the model, line by line in the order of their arrival.

use std::collections::HashSet;

use memchr::memrchr;
use napbox_shared::protocol::Stream;
use napbox_shared::terminal::{is_plain, plain_text};

use super::excerpt::{Excerpt, SHOWN_BYTES, unfinished_character};

/// A longer line is passed on in pieces.
const MAX_HELD_BYTES: usize = 8 << 10;
const MAX_RESCUED_BYTES: usize = 5_000;

#[derive(Default)]
pub struct Transcript {
    text: Excerpt,
    /// The standard error alone, so that an error amid long output is not lost with the middle.
    errors: Excerpt,
    /// Of each stream, the line that has not ended and may yet be overwritten.
    held: [Vec<u8>; 2],
    is_in_stderr: bool,
    is_in_line: bool,
}

impl Transcript {
    pub fn push(&mut self, stream: Stream, bytes: &[u8]) {
        let mut held = std::mem::take(&mut self.held[stream as usize]);
        let (lines, rest) = bytes.split_at(memrchr(b'\n', bytes).map_or(0, |end| end + 1));
        if !lines.is_empty() {
            held.extend(lines);
            self.append(stream, &held);
            held.clear();
        }
        held.extend(rest);
        if held.len() > MAX_HELD_BYTES {
            // A progress line may be rewritten without end, and only its last version counts.
            match memrchr(b'\r', &held[..held.len() - 1]).filter(|at| *at > 0) {
                Some(last_return) => drop(held.drain(..last_return)),
                None => self.release(stream, &mut held, true),
            }
        }
        self.held[stream as usize] = held;
    }

    /// The text since the last call, and whether its middle is left out.
    pub fn take(&mut self, more_may_come: bool) -> (String, bool) {
        let current_first =
            if self.is_in_stderr { [Stream::Stderr, Stream::Stdout] } else { [Stream::Stdout, Stream::Stderr] };
        for stream in current_first {
            let mut held = std::mem::take(&mut self.held[stream as usize]);
            self.release(stream, &mut held, more_may_come);
            self.held[stream as usize] = held;
        }
        let is_cut = self.text.length > SHOWN_BYTES as u64;
        let mut text = self.text.take(SHOWN_BYTES, false);
        let errors = self.errors.take(MAX_RESCUED_BYTES, false);
        let shown: HashSet<_> = text.lines().filter(|_| is_cut).collect();
        let lost: Vec<_> = errors.lines().filter(|line| is_cut && !shown.contains(line)).collect();
        if lost.iter().any(|line| !line.starts_with("[... ")) {
            text = format!(
                "{}\n[stderr, from the part that is left out]\n{}\n",
                text.trim_end_matches('\n'),
                lost.join("\n")
            );
        }
        (self.is_in_stderr, self.is_in_line) = (false, false);
        (text, is_cut)
    }

    /// Takes nothing. `None` unless there is more than the `seen` bytes, which it then updates.
    pub fn peek(&self, seen: &mut u64) -> Option<String> {
        (std::mem::replace(seen, self.text.length) != *seen).then(|| self.text.clone().take(SHOWN_BYTES, false))
    }

    fn release(&mut self, stream: Stream, held: &mut Vec<u8>, more_may_come: bool) {
        let complete = held.len() - if more_may_come { unfinished_character(held) } else { 0 };
        self.append(stream, &held[..complete]);
        held.drain(..complete);
    }

    fn append(&mut self, stream: Stream, bytes: &[u8]) {
        let cleaned = (!is_plain(bytes)).then(|| plain_text(bytes));
        let bytes = cleaned.as_ref().map_or(bytes, String::as_bytes);
        let Some(last) = bytes.last() else { return };
        let is_stderr = matches!(stream, Stream::Stderr);
        if is_stderr != self.is_in_stderr {
            self.text.push(if self.is_in_line { b"\n" } else { b"" });
            self.text.push(if is_stderr { b"[stderr]\n" } else { b"[stdout]\n" });
        }
        self.text.push(bytes);
        if is_stderr {
            self.errors.push(bytes);
        }
        (self.is_in_stderr, self.is_in_line) = (is_stderr, *last != b'\n');
    }
}
