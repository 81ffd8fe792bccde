//! Digests for the host's mirror. A journal says which entries of a folder to look into again. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use napbox_shared::journal::{Journal, Priority, Seen};
use napbox_shared::protocol::trees::Digests;
use napbox_shared::tree::{Digest, Found, Limits, digest_rereading, open_parent};

use crate::paths::followed;
use crate::process;

#[derive(Default)]
pub struct KnownDigests {
    folder: Option<Folder>,
    /// The files that were mapped at the last request, and so may have been written until they were unmapped.
    mapped: Option<HashSet<u64>>,
}

struct Folder {
    /// Without links.
    path: PathBuf,
    inode: u64,
    journal: Journal,
    entries: BTreeMap<String, Entry>,
    /// False if some entries were over the limit, or none was found: the folder may then have gone, with its watch.
    is_whole: bool,
}

struct Entry {
    digest: Result<Digest, String>,
    /// Those of its files.
    inodes: HashSet<u64>,
    /// The journal does not see where a link leads.
    is_link: bool,
}

/// Walks each of `paths`, which are few and small.
pub fn of_paths(base: &Path, paths: Vec<String>, limits: Limits) -> Digests {
    paths.into_iter().filter_map(|path| digest(&base.join(&path), limits, |_| false).map(|it| (path, it))).collect()
}

impl KnownDigests {
    /// The digest of each entry of the folder `name` in `base`.
    pub fn of_each_in(&mut self, base: &Path, name: &str, limits: Limits, quota_dir: &Path) -> Digests {
        let path = followed(&base.join(name));
        let inode = path.metadata().ok().filter(|found| found.is_dir()).map(|found| found.ino());
        self.folder.take_if(|folder| folder.path != path || Some(folder.inode) != inode);
        let Some(inode) = inode else { return Digests::new() };
        let folder = self.folder.get_or_insert_with(|| {
            // With a watch on each file, since a write through a hard link raises no event in this folder.
            let journal = Journal::watching(std::slice::from_ref(&path), &[], quota_dir, Priority::Low);
            Folder { path, inode, journal: journal.selecting(|_, _| true), entries: BTreeMap::new(), is_whole: false }
        });
        // Before the journal is read, so that a map which this misses has raised its event by then.
        let now = if process::idle_time().is_zero() { process::mapped_files() } else { Some(HashSet::new()) };
        let before = std::mem::replace(&mut self.mapped, now);
        let mapped = before.iter().chain(&self.mapped).flatten().copied().collect();
        folder.update(&mapped, before.is_none() || self.mapped.is_none(), limits);
        folder.entries.iter().map(|(inner, entry)| (format!("{name}/{inner}"), entry.digest.clone())).collect()
    }
}

impl Folder {
    fn update(&mut self, mapped: &HashSet<u64>, walks_all: bool, limits: Limits) {
        let (mut due, written) = self.read_journal();
        let is_due =
            |entry: &Entry| walks_all || entry.is_link || entry.digest.is_err() || !entry.inodes.is_disjoint(mapped);
        due.extend(self.entries.iter().filter(|(_, entry)| is_due(entry)).map(|(name, _)| name.clone()));
        self.entries.retain(|name, _| !due.contains(name));
        for name in due {
            if self.entries.len() as u64 >= limits.entries {
                break;
            }
            let path = self.path.join(&name);
            let mut inodes = HashSet::new();
            let digest = digest(&path, limits, |file| {
                inodes.insert(file.stat.st_ino);
                mapped.contains(&file.stat.st_ino) || written.contains(&path.join(file.path))
            });
            self.entries.extend(digest.map(|digest| (name, Entry { digest, inodes, is_link: path.is_symlink() })));
        }
        self.is_whole = !self.entries.is_empty() && (self.entries.len() as u64) < limits.entries;
    }

    /// The entries that may have changed, and the files that the kernel has reported.
    fn read_journal(&mut self) -> (BTreeSet<String>, HashSet<PathBuf>) {
        let (mut due, mut written) = (BTreeSet::new(), HashSet::new());
        let rescanned = Vec::from_iter((!self.is_whole).then(|| self.path.clone()));
        self.journal.read_in_detail(&rescanned, |path, seen| {
            match path.strip_prefix(&self.path).ok().and_then(|inner| inner.iter().next()) {
                Some(name) => due.extend(name.to_str().map(String::from)),
                None => due.extend(self.entries.keys().cloned()),
            }
            written.extend((seen == Seen::Event).then(|| path.to_owned()));
        });
        (due, written)
    }
}

/// `None` if nothing is at `path`.
fn digest(path: &Path, limits: Limits, is_suspect: impl FnMut(&Found<'_>) -> bool) -> Option<Result<Digest, String>> {
    let real = followed(path);
    let (parent, name) = open_parent(&real).ok()?;
    digest_rereading(&parent, name, limits, is_suspect).map_err(|error| error.to_string()).transpose()
}
