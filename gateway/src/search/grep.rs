//! Finds files and lines by content.
//!
//! All threads first only count. The few files on the page are then searched again for their text, so memory does not
//! grow with the lines that an offset passes over.

use std::io;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkMatch};
use ignore::DirEntry;
use ignore::overrides::{Override, OverrideBuilder};
use ignore::types::{Types, TypesBuilder};
use napbox_shared::protocol::Settings;
use napbox_shared::protocol::search::{Grep, GrepOutput};

use super::lines::LinePrinter;
use super::listing::{Listing, PagePosition};
use super::walk::Walk;
use crate::blocking::{self, Stop};
use crate::{files, paths};

/// The longest line, or with `multiline` the largest file, that one thread holds.
const MAX_HELD_BYTES: usize = 64 << 20;

pub async fn grep(settings: &Settings, request: Grep) -> Result<String> {
    let path = request.scope.path.as_deref().unwrap_or_default();
    let root = paths::resolve(settings, path);
    let listing = Listing::new(settings, &request.scope, path);
    blocking::run(move |stop| search(&root, &request, listing, stop)).await
}

fn search(root: &Path, request: &Grep, mut listing: Listing, stop: &Stop) -> Result<String> {
    let matcher = compile(request)?;
    let globs = compile_globs(root, request.glob.as_deref().unwrap_or_default())?;
    let types = select_type(request.file_type.as_deref())?;
    let admits = move |path: &Path, is_folder: bool| {
        !globs.matched(path, is_folder).is_ignore() && !types.matched(path, is_folder).is_ignore()
    };
    let mut searchers = SearcherBuilder::new();
    searchers
        .binary_detection(BinaryDetection::quit(0))
        .heap_limit(Some(MAX_HELD_BYTES))
        .multi_line(request.multiline)
        .line_number(false);
    let count = |searcher: &mut Searcher, matcher: &RegexMatcher, path: &Path, enough: u64| {
        let mut counter = Counter { matches: 0, enough };
        searcher.search_reader(matcher, stop.guard(files::open(path)?), &mut counter)?;
        io::Result::Ok(counter.matches)
    };

    let enough = match request.output {
        GrepOutput::Files | GrepOutput::Counts => 1,
        GrepOutput::Lines(_) => listing.results_needed(),
    };
    let new_counter = || {
        let mut searcher = searchers.build();
        let matcher = matcher.clone();
        move |entry: &DirEntry| match entry.file_type().is_some_and(|kind| kind.is_file()) {
            true => count(&mut searcher, &matcher, entry.path(), enough),
            false => Ok(0),
        }
    };
    let walk = Walk { root, max_depth: None, scope: &request.scope, stop };
    let found = walk.rank(&mut listing, admits, new_counter)?;

    if let GrepOutput::Lines(style) = request.output {
        searchers.line_number(true).before_context(style.before).after_context(style.after);
    }
    let mut searcher = searchers.build();
    for (path, results) in found {
        if listing.has_more || listing.skip(results) {
            continue;
        }
        let name = listing.name(&path);
        let outcome = match request.output {
            GrepOutput::Lines(style) => files::open(&path).and_then(|file| {
                let printer = LinePrinter::new(&mut listing, &name, &matcher, style);
                searcher.search_reader(&matcher, stop.guard(file), printer)
            }),
            _ if listing.count_next() != PagePosition::Within => continue,
            GrepOutput::Counts => count(&mut searcher, &matcher, &path, u64::MAX)
                .map(|matches| listing.push_line(&format!("{name}:{matches}"))),
            GrepOutput::Files => {
                listing.push_line(&name);
                continue;
            }
        };
        if let Err(error) = outcome {
            listing.unreadable.add(format!("{name}: {error}"));
        }
    }
    Ok(listing.finish("No matches in any text file."))
}

fn compile(request: &Grep) -> Result<RegexMatcher> {
    let mut builder = RegexMatcherBuilder::new();
    builder
        .case_insensitive(request.case_insensitive)
        .multi_line(true)
        .crlf(true)
        .dot_matches_new_line(request.multiline)
        .line_terminator((!request.multiline).then_some(b'\n'));
    builder.build(&request.pattern).map_err(|error| match error.kind() {
        grep_regex::ErrorKind::NotAllowed(_) => {
            anyhow!("`pattern` holds a line end, which matches only with `multiline`")
        }
        // The lines above the cause point into the matcher's rewriting of the pattern, which has other brackets.
        _ => anyhow!(
            "`pattern` is not a valid regular expression (ripgrep's syntax; put \\ before a literal bracket): {}",
            error.to_string().rsplit("\nerror: ").next().unwrap_or_default()
        ),
    })
}

fn compile_globs(root: &Path, globs: &str) -> Result<Override> {
    let mut depth = 0;
    let is_separator = |character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        character == ',' && depth == 0
    };
    let mut builder = OverrideBuilder::new(root);
    for glob in globs.split(is_separator).map(str::trim).filter(|glob| !glob.is_empty()) {
        let anchored = glob.strip_prefix('.').filter(|rest| rest.starts_with('/'));
        builder.add(anchored.unwrap_or(glob)).context("`glob` is not valid")?;
    }
    builder.build().context("`glob` is not valid")
}

fn select_type(name: Option<&str>) -> Result<Types> {
    let Some(name) = name else { return Ok(Types::empty()) };
    TypesBuilder::new()
        .add_defaults()
        .select(name)
        .build()
        .map_err(|_| anyhow!("`type` {name:?} is not one of ripgrep's, such as py, js or rust; use `glob` instead"))
}

struct Counter {
    matches: u64,
    enough: u64,
}

impl Sink for Counter {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, _: &SinkMatch<'_>) -> io::Result<bool> {
        self.matches += 1;
        Ok(self.matches < self.enough)
    }
}
