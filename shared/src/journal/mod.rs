//! The change journal: which paths under some folders may have changed since the last read.
//!
//! With inotify a read costs time in proportion to the changes. It scans the folders instead the first time, after the
//! kernel's queue has overflowed, and when watches are unavailable. A write through a memory map raises no event until
//! the file is unmapped, and one through a hard link raises none unless the file has a watch of its own.

#[cfg(target_os = "linux")]
mod quota;
#[cfg_attr(not(target_os = "linux"), path = "no_watches.rs")]
mod watches;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Dir, FileType, Mode, OFlags};

use crate::disk::UNTRUSTED;
use watches::Watches;

/// The `quota_dir` of the host's journals, in the state directory.
pub const QUOTA_FOLDER: &str = "journals";

/// Follows the changes under some folders. Everything here blocks.
pub struct Journal {
    roots: Vec<PathBuf>,
    excluded: Vec<PathBuf>,
    selection: Option<Selection>,
    /// The error says why there are no watches.
    watches: Result<Watches, &'static str>,
    has_scanned: bool,
    unreadable: Vec<PathBuf>,
}

/// Is given a path, and whether it is a folder.
type Selection = Box<dyn Fn(&Path, bool) -> bool + Send + Sync>;

/// Who gets inotify's watches and instances when they run short.
#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    /// For a journal whose delay would be a danger, and not only slow.
    High,
    Low,
    /// For one that an agent can ask for, and that must not cost the others their watches.
    Spare,
}

/// Why a path is reported.
#[derive(Clone, Copy, PartialEq)]
pub enum Seen {
    /// The kernel has reported a change of this file.
    Event,
    /// All that is now beneath it follows.
    ScanStart,
    Listed {
        is_link: bool,
    },
}

/// What the kernel has reported.
#[derive(Default)]
struct Events {
    files: BTreeSet<PathBuf>,
    /// Folders that were created, removed or changed mode, so their contents must be scanned.
    folders: BTreeSet<PathBuf>,
    overflowed: bool,
}

impl Journal {
    /// Watches `roots` except `excluded`; neither may contain symlinks. Journals with the same `quota_dir` folder
    /// share half of the user's inotify watches and instances.
    pub fn watching(roots: &[PathBuf], excluded: &[PathBuf], quota_dir: &Path, priority: Priority) -> Self {
        Self { watches: Watches::new(roots, quota_dir, priority), ..Self::scanning(roots, excluded) }
    }

    pub fn scanning(roots: &[PathBuf], excluded: &[PathBuf]) -> Self {
        Self {
            roots: roots.into(),
            excluded: excluded.into(),
            selection: None,
            watches: Err("it was not asked to watch"),
            has_scanned: false,
            unreadable: Vec::new(),
        }
    }

    /// Enters only the folders that `is_selected` accepts, and gives each file that it accepts a watch of its own.
    pub fn selecting(self, is_selected: impl Fn(&Path, bool) -> bool + Send + Sync + 'static) -> Self {
        Self { selection: Some(Box::new(is_selected)), ..self }
    }

    pub fn reason_for_scanning(&self) -> Option<&'static str> {
        self.watches.as_ref().err().copied()
    }

    /// A root that was missing at a read has no watch, and its return is not seen until it is rescanned.
    pub fn has_watch_on(&self, folder: &Path) -> bool {
        self.watches.as_ref().is_ok_and(|watches| watches.has(folder))
    }

    /// A descriptor that is readable when there are events.
    pub fn descriptor(&self) -> Option<Arc<OwnedFd>> {
        self.watches.as_ref().ok().map(Watches::descriptor)
    }

    /// Whether a read is certain to report nothing. This does not block.
    pub fn is_quiet(&self) -> bool {
        let has_no_events = |events: Arc<OwnedFd>| rustix::io::ioctl_fionread(&events) == Ok(0);
        self.has_scanned && self.descriptor().is_some_and(has_no_events)
    }

    /// Reports each path that may have been changed, created or removed, and whether it is a symlink. A folder is
    /// followed by its current contents.
    ///
    /// Says whether it scanned, in which case it has reported everything.
    pub fn read(&mut self, mut report: impl FnMut(&Path, bool)) -> bool {
        self.read_in_detail(&[], |path, seen| match seen {
            Seen::Listed { is_link } => report(path, is_link),
            Seen::Event | Seen::ScanStart => report(path, path.is_symlink()),
        })
    }

    /// As [`read`](Self::read), and also scans the paths `rescanned`.
    pub fn read_in_detail(&mut self, rescanned: &[PathBuf], mut report: impl FnMut(&Path, Seen)) -> bool {
        let events = self.watches.as_mut().map(Watches::read).ok();
        let events = events.filter(|events| self.has_scanned && !events.overflowed);
        let scans = events.is_none();
        let Events { files, mut folders, .. } =
            events.unwrap_or_else(|| Events { folders: self.roots.iter().cloned().collect(), ..Events::default() });
        self.has_scanned = true;
        files.iter().for_each(|file| report(file, Seen::Event));
        folders.extend(rescanned.iter().cloned());
        let mut outermost: Vec<_> = folders.into_iter().collect();
        outermost.dedup_by(|inner, outer| inner.starts_with(outer));
        // Detach all before scanning any, since a folder that has moved keeps its watch.
        if let Ok(watches) = &mut self.watches {
            // Another file may have taken the name of one that has a watch.
            let files = files.iter().filter(|_| self.selection.is_some());
            outermost.iter().chain(files).for_each(|path| watches.detach(path));
        }
        for folder in outermost {
            self.scan(folder, &mut report);
        }
        files.iter().for_each(|file| self.watch_if_selected(file));
        if let Ok(watches) = &mut self.watches {
            watches.release_detached();
        }
        scans
    }

    /// The folders that could not be listed for want of permission, since this was last asked.
    pub fn take_unreadable(&mut self) -> Vec<PathBuf> {
        std::mem::take(&mut self.unreadable)
    }

    fn scan(&mut self, top: PathBuf, report: &mut impl FnMut(&Path, Seen)) {
        report(&top, Seen::ScanStart);
        let mut folders = Vec::from_iter(fs::symlink_metadata(&top).is_ok_and(|found| found.is_dir()).then_some(top));
        while let Some(folder) = folders.pop() {
            if self.excluded.contains(&folder) || self.selection.as_ref().is_some_and(|selects| !selects(&folder, true))
            {
                continue;
            }
            // Watch before listing, so that no change between the two is missed.
            if let Ok(watches) = &mut self.watches
                && let Err(reason) = watches.add(&folder)
            {
                self.watches = Err(reason);
            }
            match list(&folder) {
                Ok(entries) => entries.for_each(|(path, kind)| {
                    report(&path, Seen::Listed { is_link: kind == FileType::Symlink });
                    match kind {
                        FileType::Directory => folders.push(path),
                        FileType::RegularFile => self.watch_if_selected(&path),
                        _ => {}
                    }
                }),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => self.unreadable.push(folder.clone()),
                Err(_) => {}
            }
        }
    }

    fn watch_if_selected(&mut self, file: &Path) {
        if let Ok(watches) = &mut self.watches
            && self.selection.as_ref().is_some_and(|selects| selects(file, false))
            && let Err(reason) = watches.add_file(file)
        {
            self.watches = Err(reason);
        }
    }
}

/// Preserves the folder's access time where permitted, since a command may just have set it.
fn list(folder: &Path) -> io::Result<impl Iterator<Item = (PathBuf, FileType)>> {
    let open = |flags| rustix::fs::open(folder, OFlags::RDONLY | OFlags::DIRECTORY | UNTRUSTED | flags, Mode::empty());
    #[cfg(target_os = "linux")]
    let open = |flags| open(flags | OFlags::NOATIME).or_else(|_| open(flags));
    let entries = Dir::new(open(OFlags::empty())?)?.map_while(Result::ok);
    Ok(entries.filter(|entry| ![c".", c".."].contains(&entry.file_name())).map(|entry| {
        let path = folder.join(OsStr::from_bytes(entry.file_name().to_bytes()));
        let kind = match entry.file_type() {
            FileType::Unknown => {
                rustix::fs::lstat(&path).map_or(FileType::Unknown, |it| FileType::from_raw_mode(it.st_mode))
            }
            kind => kind,
        };
        (path, kind)
    }))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn changed_paths(journal: &mut Journal, root: &Path) -> Vec<String> {
        let mut paths = BTreeSet::new();
        journal.read(|path, _| paths.extend(path.strip_prefix(root).map(|path| path.display().to_string())));
        paths.into_iter().collect()
    }

    #[test]
    fn it_reports_what_changed_and_follows_folders_that_move() {
        let scratch = tempfile::tempdir().unwrap();
        let quota_dir = tempfile::tempdir().unwrap();
        let root = scratch.path();
        fs::create_dir_all(root.join("z/b")).unwrap();
        fs::create_dir_all(root.join("state/in")).unwrap();
        let mut journal = Journal::watching(&[root.into()], &[root.join("state")], quota_dir.path(), Priority::High);
        assert_eq!(changed_paths(&mut journal, root), ["", "state", "z", "z/b"]);
        assert_eq!(journal.reason_for_scanning(), None);

        fs::write(root.join("z/b/f"), "").unwrap();
        fs::write(root.join("state/in/f"), "").unwrap();
        assert_eq!(changed_paths(&mut journal, root), ["z/b/f"]);
        fs::rename(root.join("z"), root.join("a")).unwrap();
        assert_eq!(changed_paths(&mut journal, root), ["a", "a/b", "a/b/f", "z"]);
        fs::write(root.join("a/b/g"), "").unwrap();
        assert_eq!(changed_paths(&mut journal, root), ["a/b/g"]);
        assert!(changed_paths(&mut journal, root).is_empty());
    }

    #[test]
    fn a_selected_file_is_reported_under_each_name_whichever_was_written() {
        let scratch = tempfile::tempdir().unwrap();
        let quota_dir = tempfile::tempdir().unwrap();
        let root = &scratch.path().join("root");
        let write_through_link = |name: &str| {
            let link = scratch.path().join("link");
            fs::hard_link(root.join(name), &link).unwrap();
            fs::write(&link, "new").unwrap();
            fs::remove_file(link).unwrap();
        };
        fs::create_dir_all(root.join("skipped/in")).unwrap();
        fs::write(root.join("a"), "").unwrap();
        fs::hard_link(root.join("a"), root.join("b")).unwrap();
        let mut journal = Journal::watching(&[root.into()], &[], quota_dir.path(), Priority::High)
            .selecting(|path, _| !path.ends_with("skipped"));
        assert_eq!(changed_paths(&mut journal, root), ["", "a", "b", "skipped"]);
        write_through_link("a");
        assert_eq!(changed_paths(&mut journal, root), ["a", "b"]);

        fs::write(root.join("skipped/f"), "").unwrap();
        fs::rename(root.join("skipped/f"), root.join("a")).unwrap();
        changed_paths(&mut journal, root);
        for name in ["a", "b"] {
            write_through_link(name);
            assert_eq!(changed_paths(&mut journal, root), [name]);
        }
    }

    #[test]
    fn it_scans_after_the_queue_has_overflowed() {
        let scratch = tempfile::tempdir().unwrap();
        let quota_dir = tempfile::tempdir().unwrap();
        let root = scratch.path();
        let mut journal = Journal::watching(&[root.into()], &[], quota_dir.path(), Priority::High);
        changed_paths(&mut journal, root);
        let room: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
        for number in 0..room {
            fs::write(root.join((number % 2).to_string()), "x").unwrap();
        }
        fs::create_dir_all(root.join("late/in")).unwrap();
        assert_eq!(changed_paths(&mut journal, root), ["", "0", "1", "late", "late/in"]);
        fs::write(root.join("late/in/f"), "").unwrap();
        assert_eq!(changed_paths(&mut journal, root), ["late/in/f"]);
    }
}
