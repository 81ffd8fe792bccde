//! Keeps the first results in path order while they arrive in any order.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The fewest first files that hold the wanted number of results.
pub struct Ranking {
    wanted: u64,
    held: u64,
    /// Each file with its number of results.
    pub files: BTreeMap<PathBuf, u64>,
}

impl Ranking {
    pub fn new(wanted: u64) -> Self {
        Self { wanted, held: 0, files: BTreeMap::new() }
    }

    /// Whether nothing at or beneath `path` can be among the first any more.
    pub fn is_too_late(&self, path: &Path) -> bool {
        self.held >= self.wanted && self.files.last_key_value().is_some_and(|(last, _)| path > last)
    }

    pub fn add(&mut self, path: PathBuf, results: u64) {
        self.held += results;
        self.files.insert(path, results);
        while let Some(last) = self.files.last_entry()
            && self.held - last.get() >= self.wanted
        {
            self.held -= last.remove();
        }
    }
}
