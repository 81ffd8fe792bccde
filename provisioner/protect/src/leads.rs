//! What the journal has reported that may be protected, or lead to what is.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use napbox_shared::paths::MAX_PATH_BYTES;

use crate::{git, names};

/// Past this, the path of what lies in a folder may be too long to look at, though git gets there step by step.
const LONGEST_PATH: usize = MAX_PATH_BYTES - 600;

#[derive(Default)]
pub struct Leads {
    /// Those whose names count.
    pub named: BTreeSet<PathBuf>,
    pub links: BTreeSet<PathBuf>,
    pub overlong: BTreeSet<PathBuf>,
}

impl Leads {
    pub fn note(&mut self, path: &Path, is_link: bool) {
        // What is still beneath it is reported next.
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
        if git::is_sign(path) || git::is_dot_git(path) || names::scope_of(path).is_some() {
            self.named.insert(path.into());
        }
    }
}

/// With `folder` itself.
pub fn beneath<'a>(set: &'a BTreeSet<PathBuf>, folder: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
    set.range::<Path, _>((Bound::Included(folder), Bound::Unbounded)).take_while(move |path| path.starts_with(folder))
}
