//! One page of a search's results, as text.

use std::path::{Path, PathBuf};

use napbox_shared::protocol::Settings;
use napbox_shared::protocol::search::Scope;

const MAX_PAGE_BYTES: usize = 80_000;
/// Each result takes two bytes at the least.
const MAX_RESULTS: u64 = MAX_PAGE_BYTES as u64 / 2;

pub struct Listing {
    /// Paths beneath this are shown relative to it.
    base: Option<PathBuf>,
    offset: u64,
    limit: u64,
    include_ignored: bool,
    /// Results so far, shown or skipped.
    seen: u64,
    pub has_more: bool,
    text: String,
    pub unreadable: Unreadable,
    /// Lines that follow the page.
    pub remarks: Vec<String>,
}

/// Where a result lies in relation to the page.
#[derive(PartialEq)]
pub enum PagePosition {
    Before,
    Within,
    After,
}

impl Listing {
    /// Paths come back as they were `asked` for, relative or absolute.
    pub fn new(settings: &Settings, scope: &Scope, asked: &str) -> Self {
        Self {
            base: (!asked.starts_with('/')).then(|| settings.start_dir.clone().into()),
            offset: scope.offset,
            limit: if scope.limit == 0 { MAX_RESULTS } else { scope.limit.min(MAX_RESULTS) },
            include_ignored: scope.include_ignored,
            seen: 0,
            has_more: false,
            text: String::new(),
            unreadable: Unreadable::default(),
            remarks: Vec::new(),
        }
    }

    /// One result past the page's end, which tells whether another page follows.
    pub fn results_needed(&self) -> u64 {
        self.offset.saturating_add(self.limit + 1)
    }

    /// Skips `count` results if all of them come before the page.
    pub fn skip(&mut self, count: u64) -> bool {
        let is_before = self.seen + count <= self.offset;
        self.seen += if is_before { count } else { 0 };
        is_before
    }

    /// Counts the next result.
    pub fn count_next(&mut self) -> PagePosition {
        if self.skip(1) {
            return PagePosition::Before;
        }
        self.has_more |= self.seen - self.offset >= self.limit || self.is_full();
        if self.has_more {
            return PagePosition::After;
        }
        self.seen += 1;
        PagePosition::Within
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.text.len() >= MAX_PAGE_BYTES
    }

    pub fn push_line(&mut self, line: &str) {
        self.text.push_str(line);
        self.text.push('\n');
    }

    /// `path` as the other tools take it, on one line.
    pub fn name(&self, path: &Path) -> String {
        let relative = self.base.as_ref().and_then(|base| path.strip_prefix(base).ok());
        relative.unwrap_or(path).to_string_lossy().replace('\n', "\\n")
    }

    /// The page with its remarks. `nothing` says that there were no results at all.
    pub fn finish(self, nothing: &str) -> String {
        let Self { mut text, offset, seen, .. } = self;
        if seen == 0 {
            text += nothing;
            if !self.include_ignored {
                text += " Files that .gitignore names are left out unless `include_ignored` is set.";
            }
            text.push('\n');
        } else if seen <= offset {
            text += &format!("[There are {seen} results, so none is at offset {offset}.]\n");
        } else if self.has_more {
            text += &format!("[Results {} to {seen}. Go on with offset {seen}.]\n", offset + 1);
        }
        if let Some(first) = self.unreadable.first {
            text += &format!("[{} could not be searched, such as {first}]\n", self.unreadable.count);
        }
        text.extend(self.remarks.iter().flat_map(|remark| [remark, "\n"]));
        text.pop();
        text
    }
}

/// The files and folders that could not be searched.
#[derive(Default)]
pub struct Unreadable {
    count: u64,
    first: Option<String>,
}

impl Unreadable {
    pub fn add(&mut self, path_and_cause: String) {
        self.count += 1;
        if self.first.as_ref().is_none_or(|first| path_and_cause < *first) {
            self.first = Some(path_and_cause);
        }
    }
}
