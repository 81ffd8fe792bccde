//! The start and the end of an output. Taking them costs the same however long it is.

use napbox_base::{shorten, size_text};
use napbox_shared::json;
use napbox_shared::mcp::RawObject;
use napbox_shared::terminal::plain_text;

use crate::masking::Masker;

const HEAD_BYTES: usize = 1000;
const TAIL_BYTES: usize = 2500;
/// Replacement characters and masks can make it longer than it was.
const MAX_SHOWN_BYTES: usize = 4 << 10;
/// The blocks of a result up to this size are walked. Of a larger one only both ends are looked at.
const MAX_WALKED_BYTES: usize = 16 << 10;

#[derive(Clone, Default)]
pub struct Excerpt {
    head: Vec<u8>,
    tail: Vec<u8>,
    /// Between the two.
    left_out: usize,
}

impl Excerpt {
    /// Of the result of an MCP server's tool.
    pub fn of_result(result: &RawObject) -> Self {
        let part = |name| result.raw(name).map_or("", |part| part.get());
        let content = part("content");
        if content.len() > MAX_WALKED_BYTES {
            return Self::of_large_content(content);
        }
        let mut excerpt = Self::default();
        for block in json::items(content) {
            let text = |name| json::member(block, name).and_then(json::text);
            excerpt.push_line(&text("text").unwrap_or_else(|| format!("[{}]", text("type").unwrap_or_default())));
        }
        if excerpt.is_empty() {
            excerpt.push(part("structuredContent").as_bytes());
        }
        excerpt
    }

    /// The head is that of the first text, and the tail that of the string in which the last bytes begin, unless
    /// that may be an image.
    fn of_large_content(content: &str) -> Self {
        let start = shorten(content, 2 * HEAD_BYTES);
        let mut values = start.match_indices("\"text\"").map(|(at, key)| start[at + key.len()..].trim_start());
        let head =
            values.find_map(|rest| rest.strip_prefix(':')).map(|rest| start_of_string(rest.trim_start(), HEAD_BYTES));
        let end = &content[content.ceil_char_boundary(content.len() - TAIL_BYTES)..];
        // Decoding cannot begin within an escape, or between the two halves of a character.
        let is_safe = |bytes: &[u8]| !bytes[..6].contains(&b'\\') || (bytes[5] != b'\\' && bytes[6..] == *b"\\n");
        let safe = end.as_bytes().windows(8).position(is_safe).map(|at| end.ceil_char_boundary(at + 6));
        let has_media = [start, end].iter().any(|part| part.contains("\"mimeType\""));
        let tail = safe
            .filter(|_| head.is_some() && !has_media)
            .map(|at| start_of_string(&format!("\"{}", &end[at..]), TAIL_BYTES));
        let [head, tail] = [head, tail].map(|text| text.unwrap_or_default().into_bytes());
        Self { left_out: content.len() - head.len() - tail.len(), head, tail }
    }

    pub fn is_empty(&self) -> bool {
        self.head.is_empty() && self.left_out == 0
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (start, rest) = bytes.split_at(bytes.len().min(HEAD_BYTES.saturating_sub(self.head.len())));
        self.head.extend(start);
        let (middle, end) = rest.split_at(rest.len().saturating_sub(TAIL_BYTES));
        let excess = (self.tail.len() + end.len()).saturating_sub(TAIL_BYTES);
        self.tail.drain(..excess);
        self.tail.extend(end);
        self.left_out += middle.len() + excess;
    }

    pub fn push_line(&mut self, text: &str) {
        if self.tail.last().or(self.head.last()).is_some_and(|last| *last != b'\n') {
            self.push(b"\n");
        }
        self.push(text.as_bytes());
    }

    /// Escape codes go first, since one within a secret would keep it from being recognised.
    pub fn masked(&self, masker: &Masker) -> String {
        let text = if self.left_out == 0 {
            masker.lines(&plain_text(&[&self.head[..], &self.tail].concat()))
        } else {
            let [head, tail] = [&self.head, &self.tail].map(|bytes| plain_text(bytes));
            let head = masker.lines(masker.before_cut(head.trim_end_matches(char::REPLACEMENT_CHARACTER)));
            let tail = masker.lines_after_cut(tail.trim_start_matches(char::REPLACEMENT_CHARACTER));
            format!("{head}\n[… about {} left out …]\n{tail}", size_text(self.left_out.next_multiple_of(100) as u64))
        };
        shorten(&text, MAX_SHOWN_BYTES).into()
    }
}

/// The text in the first `bytes` of a JSON string, which need not be whole.
pub fn start_of_string(json: &str, bytes: usize) -> String {
    let string = json::strings(shorten(json, bytes)).next().unwrap_or_default();
    // The cut may lie within an escape, or between the two of a character.
    let closed = |dropped| json::text(&format!("{}\"", string.get(..string.len().checked_sub(dropped)?)?));
    json::text(string).or_else(|| (0..12).find_map(closed)).unwrap_or_default()
}
