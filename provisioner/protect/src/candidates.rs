//! The paths from the journal that may be protected, or refer to protected files.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use napbox_shared::MAX_PATH_BYTES;

use crate::{git, names};

/// In a longer folder, paths may be too long to open, though git can still reach them with relative ones.
const LONGEST_PATH: usize = MAX_PATH_BYTES - 600;

#[derive(Default)]
pub struct Candidates {
    /// Paths with a protected name, or one that marks a git directory.
    pub named: BTreeSet<PathBuf>,
    pub links: BTreeSet<PathBuf>,
    pub overlong: BTreeSet<PathBuf>,
}

impl Candidates {
    pub fn note(&mut self, path: &Path, is_link: bool) {
        // The journal reports next what still exists beneath it.
        for set in [&mut self.named, &mut self.links, &mut self.overlong] {
            for gone in beneath(set, path).cloned().collect::<Vec<_>>() {
                set.remove(&gone);
            }
        }
        let is_overlong = |path: &Path| path.as_os_str().len() > LONGEST_PATH;
        if is_overlong(path) {
            self.overlong.extend((!path.parent().is_some_and(is_overlong)).then(|| path.into()));
            return;
        }
        self.links.extend(is_link.then(|| path.into()));
        if git::is_marker(path) || git::is_dot_git(path) || names::scope_of(path).is_some() {
            self.named.insert(path.into());
        }
    }
}

/// Includes `folder` itself.
pub fn beneath<'a>(set: &'a BTreeSet<PathBuf>, folder: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
    set.range::<Path, _>((Bound::Included(folder), Bound::Unbounded)).take_while(move |path| path.starts_with(folder))
}
