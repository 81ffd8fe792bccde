//! Walks a tree on several threads and yields the same first results every time.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use ignore::{DirEntry, WalkBuilder, WalkState};
use napbox_shared::prepared;
use napbox_shared::protocol::search::Scope;
use parking_lot::Mutex;

use super::listing::{Listing, Unreadable};
use super::ranking::Ranking;
use crate::blocking::Stop;

const VERSION_CONTROL_FOLDERS: [&str; 6] = [".git", ".hg", ".svn", ".bzr", ".jj", ".sl"];
const KERNEL_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];

pub struct Walk<'a> {
    pub root: &'a Path,
    pub max_depth: Option<usize>,
    pub scope: &'a Scope,
    pub stop: &'a Stop,
}

impl Walk<'_> {
    /// The first files that have results, as many as `listing` needs, each with its number of them.
    ///
    /// Only what `admits(path, is_folder)` passes is entered or counted. Each thread calls `new_counter` once.
    pub fn rank<Counter: FnMut(&DirEntry) -> io::Result<u64> + Send>(
        &self,
        listing: &mut Listing,
        admits: impl Fn(&Path, bool) -> bool + Send + Sync + 'static,
        new_counter: impl Fn() -> Counter,
    ) -> Result<BTreeMap<PathBuf, u64>> {
        let ranking = Arc::new(Mutex::new(Ranking::new(listing.results_needed())));
        let unreadable = Mutex::new(Unreadable::default());
        let note = |error: &dyn Display| unreadable.lock().add(error.to_string());
        let mut builder = self.builder(&admits)?;
        let ranked = ranking.clone();
        builder.filter_entry(move |entry| {
            is_ordinary(entry) && admits(entry.path(), is_folder(entry)) && !ranked.lock().is_too_late(entry.path())
        });
        builder.build_parallel().run(|| {
            let mut count = new_counter();
            let ranking = &ranking;
            let note = &note;
            Box::new(move |entry| {
                match entry {
                    _ if self.stop.is_set() => return WalkState::Quit,
                    Ok(entry) if ranking.lock().is_too_late(entry.path()) => return WalkState::Skip,
                    Ok(entry) if is_folder(&entry) => {}
                    Ok(entry) => match count(&entry) {
                        Ok(0) => {}
                        Ok(results) => ranking.lock().add(entry.into_path(), results),
                        Err(error) => note(&format!("{}: {error}", entry.path().display())),
                    },
                    // Other errors are in ignore files, and git skips those too.
                    Err(error) if error.depth().is_some() => note(&error),
                    Err(_) => {}
                }
                WalkState::Continue
            })
        });
        listing.unreadable = unreadable.into_inner();
        Ok(std::mem::take(&mut ranking.lock().files))
    }

    fn builder(&self, admits: impl Fn(&Path, bool) -> bool) -> Result<WalkBuilder> {
        let error_context = || format!("cannot search {}", self.root.display());
        let metadata = self
            .root
            .metadata()
            .map_err(|error| crate::files::missing::explain(self.root, error))
            .with_context(error_context)?;
        if metadata.is_dir() {
            self.root.read_dir().with_context(error_context)?;
        } else {
            crate::files::ensure_regular(&metadata).with_context(error_context)?;
        }
        let mut builder = WalkBuilder::new(self.root);
        for mount in self.scope.mounts.iter().map(Path::new) {
            let is_beneath = mount != self.root && mount.starts_with(self.root);
            if is_beneath && mount.is_symlink() && admits(mount, true) {
                builder.add(mount);
            }
        }
        // Within a repository the rules stop at its top; outside one, a .gitignore still means what it says.
        let is_in_repository = self.root.ancestors().any(|folder| folder.join(".git").exists());
        builder
            .standard_filters(!self.scope.include_ignored)
            .hidden(false)
            .git_global(false)
            .require_git(is_in_repository)
            .max_depth(self.max_depth);
        Ok(builder)
    }
}

fn is_folder(entry: &DirEntry) -> bool {
    entry.file_type().is_some_and(|kind| kind.is_dir())
}

fn is_ordinary(entry: &DirEntry) -> bool {
    let is_skipped = VERSION_CONTROL_FOLDERS.iter().chain(&[prepared::VENV]).any(|name| entry.file_name() == *name)
        || KERNEL_FOLDERS.iter().any(|path| entry.path().as_os_str() == *path)
        || entry.path_is_symlink() && prepared::is_link(entry.path());
    !is_skipped
}
