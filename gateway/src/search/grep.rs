//! Finds files and lines by content.
//!
//! All threads first only count. The few files on the page are then searched again for their text, so memory does not
//! grow with the lines that an offset passes over.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, SearcherBuilder, Sink, SinkMatch};
use ignore::DirEntry;
use ignore::overrides::{Override, OverrideBuilder};
use ignore::types::{Types, TypesBuilder};
use napbox_shared::protocol::Settings;
use napbox_shared::protocol::search::{Grep, GrepOutput};
use napbox_shared::view::Kind;

use super::brackets;
use super::contents::{self, Contents, LeftOut};
use super::lines::LinePrinter;
use super::listing::{Listing, PagePosition};
use super::walk::Walk;
use crate::blocking::{self, Stop};
use crate::paths;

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
    searchers.bom_sniffing(false).heap_limit(Some(MAX_HELD_BYTES)).multi_line(request.multiline).line_number(false);
    let count = |searcher: &mut Searcher, matcher: &RegexMatcher, reader: &mut dyn Read, enough: u64| {
        let mut counter = Counter { matches: 0, enough };
        searcher.search_reader(matcher, stop.guard(reader), &mut counter)?;
        io::Result::Ok(counter.matches)
    };

    let enough = match request.output {
        GrepOutput::Files | GrepOutput::Counts => 1,
        GrepOutput::Lines(_) => listing.results_needed(),
    };
    let [binary, large, foreign, packed] = [(); 4].map(|()| LeftOut::default());
    let may_miss_letters = !request.pattern.is_ascii()
        || [r"\p", r"\x", r"\u", r"\U"].iter().any(|escape| request.pattern.contains(escape));
    let count_results = |searcher: &mut Searcher, matcher: &RegexMatcher, path: &Path| {
        let Contents { mut reader, kind } = contents::open(path, request.encoding)?;
        if may_miss_letters && contents::has_other_encoding(path, kind) {
            foreign.add(path);
        }
        if kind == Kind::Pdf && path == root {
            packed.add(path);
        }
        if matches!(kind, Kind::Text(_)) || path == root {
            return count(searcher, matcher, &mut reader, enough);
        }
        if contents::is_large(path) {
            large.add(path);
        } else if count(searcher, matcher, &mut reader, 1)? > 0 {
            binary.add(path);
        }
        Ok(0)
    };
    let new_counter = || {
        let mut searcher = searchers.build();
        let matcher = matcher.clone();
        move |entry: &DirEntry| match entry.file_type().is_some_and(|kind| kind.is_file()) {
            true => count_results(&mut searcher, &matcher, entry.path()),
            false => Ok(0),
        }
    };
    let walk = Walk { root, max_depth: None, scope: &request.scope, stop };
    let found = walk.rank(&mut listing, admits, new_counter)?;
    binary.remark_in(
        &mut listing,
        "These match too, and are binary or hold a NUL",
        "Give one as `path` to see its lines",
    );
    packed.remark_in(&mut listing, "Only the bytes of this PDF were searched", "`read` shows its text");
    large.remark_in(&mut listing, "These large binary files were not searched", "Give one as `path` to search it");
    foreign.remark_in(
        &mut listing,
        "These are not UTF-8, so letters beyond ASCII cannot match",
        "Give their `encoding`",
    );

    if let GrepOutput::Lines(style) = request.output {
        searchers.line_number(true).before_context(style.before).after_context(style.after);
    }
    let mut searcher = searchers.build();
    for (path, results) in found {
        if listing.has_more || listing.skip(results) {
            continue;
        }
        let name = listing.name(&path);
        let open = || contents::open(&path, request.encoding);
        let outcome = match request.output {
            GrepOutput::Lines(style) => open().and_then(|file| {
                let printer = LinePrinter::new(&mut listing, &name, &matcher, style);
                searcher.search_reader(&matcher, stop.guard(file.reader), printer)
            }),
            _ if listing.count_next() != PagePosition::Within => continue,
            GrepOutput::Counts => open()
                .and_then(|mut file| count(&mut searcher, &matcher, &mut file.reader, u64::MAX))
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
        brackets::build_each(anchored.unwrap_or(glob), |reading| builder.add(reading).map(drop))
            .context("`glob` is not valid")?;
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
