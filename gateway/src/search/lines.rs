//! Puts one file's matching lines and their context on a page, in ripgrep's format.

use std::io;

use grep_matcher::Matcher;
use grep_regex::RegexMatcher;
use grep_searcher::{Searcher, Sink, SinkContext, SinkContextKind, SinkMatch};
use napbox_shared::protocol::search::LineStyle;

use super::listing::{Listing, PagePosition};

const MAX_LINE_BYTES: usize = 500;
/// How much of a long line is shown before its match.
const LEAD_BYTES: usize = 100;

pub struct LinePrinter<'a> {
    listing: &'a mut Listing,
    name: &'a str,
    matcher: &'a RegexMatcher,
    style: LineStyle,
    /// Context that waits to learn whether its match is on the page.
    leading: Vec<(u64, String)>,
    last_printed: Option<u64>,
}

impl<'a> LinePrinter<'a> {
    pub fn new(listing: &'a mut Listing, name: &'a str, matcher: &'a RegexMatcher, style: LineStyle) -> Self {
        Self { listing, name, matcher, style, leading: Vec::new(), last_printed: None }
    }

    fn print(&mut self, number: u64, separator: char, text: &str) {
        let has_context = self.style.before + self.style.after > 0;
        if has_context && !self.listing.is_empty() && self.last_printed != Some(number - 1) {
            self.listing.push_line("--");
        }
        self.last_printed = Some(number);
        self.listing.push_line(&match self.style.numbered {
            true => format!("{}{separator}{number}{separator}{text}", self.name),
            false => format!("{}{separator}{text}", self.name),
        });
    }

    /// A long line is cut down to the part around its match.
    fn shorten(&self, line: &[u8]) -> String {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if line.len() <= MAX_LINE_BYTES {
            return printable(line);
        }
        let found = self.matcher.find(line).ok().flatten().map_or(0, |found| found.start());
        let start = found.saturating_sub(LEAD_BYTES);
        let end = line.len().min(start + MAX_LINE_BYTES);
        let part = printable(&line[start..end]);
        let mark = |is_cut| if is_cut { "[...]" } else { "" };
        format!("{}{}{}", mark(start > 0), part.trim_matches('\u{fffd}'), mark(end < line.len()))
    }
}

fn printable(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\0', "\\0")
}

impl Sink for LinePrinter<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        let leading = std::mem::take(&mut self.leading);
        match self.listing.count_next() {
            PagePosition::Before => return Ok(true),
            PagePosition::After => return Ok(false),
            PagePosition::Within => {}
        }
        for (number, text) in leading {
            self.print(number, '-', &text);
        }
        let first = found.line_number().unwrap_or(1);
        for (number, line) in (first..).zip(found.lines()) {
            if number > first && self.listing.is_full() {
                self.listing.push_line("[... the match goes on]");
                break;
            }
            self.print(number, ':', &self.shorten(line));
        }
        Ok(true)
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        let number = context.line_number().unwrap_or(1);
        let text = self.shorten(context.bytes());
        if *context.kind() != SinkContextKind::After {
            self.leading.push((number, text));
        } else if self.last_printed.is_some() && !self.listing.is_full() {
            self.print(number, '-', &text);
        }
        Ok(true)
    }
}
