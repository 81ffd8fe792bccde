//! Which paths beneath a watcher's folder it watches.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use crate::checked_text;

const MAX_PATTERNS: usize = 20;
/// Dependencies and caches. Such a folder is still watched if it is the watcher's own path.
#[rustfmt::skip]
const SKIPPED_FOLDERS: &[&str] = &[
    ".git", ".napbox", ".screens", ".deps", ".venv", "venv", "node_modules", "__pycache__", ".mypy_cache",
    ".pytest_cache", "target",
];

/// Takes paths from the watched folder.
#[derive(Clone)]
pub struct Filter {
    patterns: Vec<String>,
    globs: GlobSet,
    is_recursive: bool,
}

impl Filter {
    /// A pattern without a slash is for a file's name, at any depth. One that ends in a slash is for a whole folder.
    pub fn new(patterns: &[String], is_recursive: bool) -> Result<Self> {
        ensure!(patterns.len() <= MAX_PATTERNS, "a watcher may have {MAX_PATTERNS} patterns; merge some");
        let mut set = GlobSetBuilder::new();
        for pattern in patterns {
            let pattern = checked_text("a pattern", pattern, 200)?;
            let whole = match pattern.trim_start_matches("./").trim_start_matches('/') {
                _ if !pattern.contains('/') => format!("**/{pattern}"),
                folder if pattern.ends_with('/') => format!("{folder}**"),
                path => path.into(),
            };
            let glob = GlobBuilder::new(&whole).literal_separator(true).build();
            set.add(glob.with_context(|| format!("{pattern:?} is no pattern such as \"*.py\" or \"src/**/*.rs\""))?);
        }
        Ok(Self { patterns: patterns.into(), globs: set.build()?, is_recursive })
    }

    pub fn enters(&self, folder: &Path) -> bool {
        folder.file_name().is_none_or(|name| self.is_recursive && !SKIPPED_FOLDERS.iter().any(|it| name == *it))
    }

    pub fn matches(&self, file: &Path) -> bool {
        self.globs.is_empty() || self.globs.is_match(file)
    }
}

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        (&self.patterns, self.is_recursive) == (&other.patterns, other.is_recursive)
    }
}
