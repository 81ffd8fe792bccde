//! One look: examines the paths that the journal has reported, and brings the index up to date.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, Write};

use bstr::{BStr, BString, ByteSlice};
use rustix::fs::{FileType, OFlags, Stat, fstat, readlinkat};
use rustix::io::Errno;

use super::beneath::Cursor;
use super::rebuildable::is_rebuildable;
use super::{
    Content, ContentSink, Digest, Entries, Entry, MAX_ENTRIES, Omission, Rules, Updates, ancestors_of, area_of,
    beneath, copy_and_digest, parent_of,
};
use crate::MAX_PATH_BYTES;
use crate::disk::open_file;

/// The journal lists a folder by its whole path, and a cursor keeps a folder open for each name.
const MAX_FOLDER_BYTES: usize = MAX_PATH_BYTES - 600;
const MAX_DEPTH: usize = 200;
/// A larger file is read twice: for its digest, and then if it is new.
const BUFFER_BYTES: u64 = 256 << 10;

/// Sorted by path, each once.
pub struct Reports(Vec<(BString, Report)>);

#[derive(Clone, Copy, Default)]
pub struct Report {
    pub has_event: bool,
    /// All that is now beneath it is reported too.
    pub is_scan_start: bool,
    /// A scan has found it.
    pub is_listed: bool,
    pub is_unreadable: bool,
}

pub struct Index {
    entries: Entries,
    stored_bytes: u64,
    updates: Updates,
}

pub struct Look<'a> {
    pub cursor: Cursor<'a>,
    pub rules: &'a Rules,
    pub index: &'a mut Index,
    pub reports: &'a Reports,
    pub wanted: HashSet<&'a BStr>,
    pub store: &'a mut dyn ContentSink,
}

impl Reports {
    /// Joins the reports of each path.
    pub fn new(mut all: Vec<(BString, Report)>) -> Self {
        all.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        all.dedup_by(|(path, later), (known, report)| {
            if path == known {
                report.has_event |= later.has_event;
                report.is_scan_start |= later.is_scan_start;
                report.is_listed |= later.is_listed;
                report.is_unreadable |= later.is_unreadable;
            }
            path == known
        });
        Self(all)
    }

    fn get(&self, path: &[u8]) -> Option<&Report> {
        self.0.binary_search_by(|(own, _)| own.as_slice().cmp(path)).ok().map(|index| &self.0[index].1)
    }

    /// Tells of paths beneath `folder`, which must be asked in order, whether a scan has found them.
    fn listed_in_order(&self, folder: &[u8]) -> impl FnMut(&BStr) -> bool {
        let start = beneath(folder).start;
        let mut rest = self.0[self.0.partition_point(|(path, _)| *path < start)..].iter().peekable();
        move |path| {
            while rest.next_if(|(own, _)| own.as_bstr() < path).is_some() {}
            rest.next_if(|(own, _)| own == path).is_some_and(|(_, report)| report.is_listed)
        }
    }
}

impl Index {
    pub fn new(entries: Entries) -> Self {
        Self { stored_bytes: entries.values().map(Entry::stored_size).sum(), entries, updates: Updates::new() }
    }

    fn set(&mut self, path: &BStr, entry: Option<Entry>) {
        if self.entries.get(path) == entry.as_ref() {
            return;
        }
        self.stored_bytes += entry.as_ref().map_or(0, Entry::stored_size);
        let old = match entry.clone() {
            Some(entry) => self.entries.insert(path.into(), entry),
            None => self.entries.remove(path),
        };
        self.stored_bytes -= old.as_ref().map_or(0, Entry::stored_size);
        self.updates.insert(path.into(), entry);
    }

    fn remove_beneath(&mut self, folder: &[u8], mut is_gone: impl FnMut(&BStr) -> bool) {
        let paths = self.entries.range(beneath(folder)).map(|(path, _)| path);
        for path in paths.filter(|path| is_gone(path.as_bstr())).cloned().collect::<Vec<_>>() {
            self.set(path.as_bstr(), None);
        }
    }

    fn edit(&mut self, path: &BStr, edit: impl FnOnce(&mut Entry)) {
        let mut entry = self.entries.get(path).cloned();
        entry.as_mut().map(edit);
        self.set(path, entry);
    }
}

impl<'a> Look<'a> {
    pub fn run(mut self) -> io::Result<Updates> {
        let reports = self.reports;
        // First, so that what has moved is not counted twice against the room.
        for (folder, _) in reports.0.iter().filter(|(_, report)| report.is_scan_start) {
            let mut is_listed = reports.listed_in_order(folder);
            let is_unreadable = |folder: &BStr| reports.get(folder).is_some_and(|report| report.is_unreadable);
            self.index.remove_beneath(folder, |path| !is_listed(path) && !ancestors_of(path).any(is_unreadable));
        }
        let mut linked = HashSet::new();
        for (path, report) in self.unsettled() {
            let stat = self.examine(path.as_bstr(), *report)?;
            if stat.is_some_and(|stat| stat.st_nlink > 1 && FileType::from_raw_mode(stat.st_mode).is_file()) {
                linked.extend(self.index.updates.get(path).and_then(Option::as_ref).map(|it| it.stamp.inode));
            }
            if self.index.entries.len() > MAX_ENTRIES {
                return Err(too_many_entries());
            }
        }
        // A write raises an event for one of a file's names only.
        if !linked.is_empty() {
            let others = self.index.entries.iter().filter(|(_, entry)| linked.contains(&entry.stamp.inode));
            let others = others.map(|(path, _)| path).filter(|path| reports.get(path).is_none());
            for path in others.cloned().collect::<Vec<_>>() {
                self.examine(path.as_bstr(), Report::default())?;
            }
        }
        Ok(std::mem::take(&mut self.index.updates))
    }

    /// The reports but for those of files that a scan finds as they were. It is one pass, as nearly all are such.
    fn unsettled(&mut self) -> Vec<&'a (BString, Report)> {
        let Self { cursor, index, reports, wanted, .. } = self;
        let mut known = None;
        let mut is_settled = |(path, report): &(BString, Report)| {
            if report.has_event || !report.is_listed {
                // The next may be far ahead in the index.
                known = None;
                return false;
            }
            let known = known.get_or_insert_with(|| index.entries.range(path.clone()..).peekable());
            while known.next_if(|(own, _)| *own < path).is_some() {}
            let old = known.next_if(|(own, old)| *own == path && old.stamp.is_settled && old.digest().is_some());
            old.is_some_and(|(_, old)| {
                cursor
                    .stat(path)
                    .is_ok_and(|stat| stat.is_some_and(|stat| Entry::of(&stat, old.content.clone()) == *old))
                    && (wanted.is_empty() || !wanted.contains(path.as_bstr()))
            })
        };
        reports.0.iter().filter(|report| !is_settled(report)).collect()
    }

    fn examine(&mut self, path: &BStr, report: Report) -> io::Result<Option<Stat>> {
        let entries = &self.index.entries;
        let is_listed = |folder: &BStr| entries.get(folder).is_some_and(|entry| entry.content == Content::Folder);
        if !parent_of(path).is_none_or(is_listed) {
            if report.has_event || report.is_scan_start {
                self.note_change_beneath_omitted(path);
            }
            return Ok(None);
        }
        let stat = match self.cursor.stat(path) {
            Err(Errno::ACCESS) => {
                let mark = |folder: &mut Entry| folder.content = Content::Omitted(Omission::Unreadable);
                parent_of(path).into_iter().for_each(|parent| self.index.edit(parent, mark));
                return Ok(None);
            }
            stat => stat?,
        };
        let entry = match stat.as_ref().map(|stat| (stat, FileType::from_raw_mode(stat.st_mode))) {
            None => None,
            Some((stat, FileType::Directory)) => Some(self.examine_folder(path, stat, report)),
            Some((stat, FileType::RegularFile)) => self.examine_file(path, stat, report)?,
            Some((stat, FileType::Symlink)) => {
                let target = self.cursor.open_parent(path).and_then(|(folder, name)| readlinkat(folder, name, []));
                target.ok().map(|target| Entry::of(stat, Content::Link(target.into_bytes().into())))
            }
            Some((stat, _)) => Some(Entry::of(stat, Content::Omitted(Omission::Special))),
        };
        // What was in an unreadable folder is still there, as far as anyone can tell.
        let has_entries = |it: &Entry| it.is_folder() && matches!(it.omission(), None | Some(Omission::Unreadable));
        if !entry.as_ref().is_some_and(has_entries) && self.index.entries.get(path).is_some_and(has_entries) {
            self.index.remove_beneath(path, |_| true);
        }
        self.index.set(path, entry);
        Ok(stat)
    }

    /// Gives the folder another time, so that the change is told although it is not stored.
    fn note_change_beneath_omitted(&mut self, path: &BStr) {
        let Index { entries, updates, .. } = &*self.index;
        let omitted = ancestors_of(path).find(|it| entries.get(*it).is_some_and(|it| it.omission().is_some()));
        if let Some(folder) = omitted.filter(|folder| !updates.contains_key(*folder)) {
            self.index.edit(folder, |entry| entry.stamp.modified = entry.stamp.modified.wrapping_add(1));
        }
    }

    fn examine_folder(&self, path: &BStr, stat: &Stat, report: Report) -> Entry {
        let Rules { areas, .. } = self.rules;
        let area = areas.iter().find(|area| area.name == area_of(path));
        let (above, is_in_project) = area.map_or((0, false), |area| (area.path.as_os_str().len(), area.is_project));
        let exists = |path: &[u8]| self.reports.get(path).is_some() || self.index.entries.contains_key(path.as_bstr());
        // Once a folder is stored it stays so, or a marker would take sources out of the history unnoticed.
        let old = self.index.entries.get(path);
        let was_stored = old
            .is_some_and(|old| old.is_folder() && old.omission() != Some(Omission::Rebuildable) && !old.is_rebuildable);
        let is_rebuildable = is_in_project && !was_stored && is_rebuildable(path, exists);
        let content = if report.is_unreadable {
            Content::Omitted(Omission::Unreadable)
        } else if above + path.len() - area_of(path).len() > MAX_FOLDER_BYTES || ancestors_of(path).count() >= MAX_DEPTH
        {
            Content::Omitted(Omission::TooDeep)
        } else if is_rebuildable && !self.is_wanted(path) {
            Content::Omitted(Omission::Rebuildable)
        } else {
            Content::Folder
        };
        let mut entry = Entry { is_rebuildable, ..Entry::of(stat, content) };
        // A folder's times change with its entries, which are tracked themselves.
        let old = old.filter(|old| old.content == entry.content);
        if let Some(old) = old.filter(|_| entry.content == Content::Folder || !report.is_scan_start) {
            entry.stamp = old.stamp;
        }
        entry
    }

    fn examine_file(&mut self, path: &BStr, stat: &Stat, report: Report) -> io::Result<Option<Entry>> {
        let omitted = |why| Ok(Some(Entry::of(stat, Content::Omitted(why))));
        if self.wanted.contains(path) {
            // The host may have had no room for what this index counts as stored.
            self.index.set(path, None);
        }
        let old = self.index.entries.get(path).filter(|old| old.digest().is_some()).cloned();
        let now = Entry::of(stat, old.as_ref().map_or(Content::Folder, |old| old.content.clone()));
        if !report.has_event && old.as_ref().is_some_and(|old| old.stamp.is_settled && *old == now) {
            return Ok(old);
        }
        let room =
            self.rules.max_bytes.saturating_sub(self.index.stored_bytes) + old.as_ref().map_or(0, |old| old.size);
        if now.size > self.rules.max_file_bytes && !self.is_wanted(path) {
            return omitted(Omission::TooLarge);
        } else if now.size > room {
            return omitted(Omission::NoRoom);
        } else if let Err(why) = self.store.admits(now.size) {
            return omitted(why);
        }
        let opened = self.cursor.open_parent(path).map_err(io::Error::from);
        let file = match opened.and_then(|(folder, name)| open_file(folder, name, OFlags::RDONLY)) {
            Ok(file) => file,
            Err(error) if error.kind() != ErrorKind::PermissionDenied => {
                // It has gone or become something else since the `stat`, which the next look finds.
                let is_gone =
                    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidInput);
                return if is_gone { Ok(None) } else { Err(error) };
            }
            Err(_) if old.as_ref().is_some_and(|old| old.is_same_version(&now)) => return Ok(Some(now)),
            Err(_) => return omitted(Omission::Unreadable),
        };
        // Taken before the read, so that a write during it changes the stamp.
        let entry = Entry::of(&fstat(&file)?, Content::Folder);
        match self.store_content(&file, entry.size.min(now.size), old.as_ref().and_then(Entry::digest)) {
            Ok((digest, size)) => Ok(Some(Entry { content: Content::File(digest), size, ..entry })),
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                omitted(Omission::NoRoom)
            }
            Err(error) => Err(error),
        }
    }

    fn store_content(&mut self, mut file: &File, size: u64, old: Option<&Digest>) -> io::Result<(Digest, u64)> {
        let reader = |file| BufReader::with_capacity(size.min(BUFFER_BYTES) as usize, Read::take(file, size));
        let mut small = Vec::new();
        let is_small = size <= BUFFER_BYTES;
        let copy: &mut dyn Write = if is_small { &mut small } else { &mut io::sink() };
        let (digest, read) = copy_and_digest(&mut reader(file), copy)?;
        if old == Some(&digest) || self.store.has(&digest, read) {
            Ok((digest, read))
        } else if is_small {
            self.store.put(&mut &small[..])
        } else {
            file.rewind()?;
            self.store.put(&mut reader(file))
        }
    }

    fn is_wanted(&self, path: &BStr) -> bool {
        ancestors_of(path).chain([path]).any(|path| self.wanted.contains(path))
    }
}

pub fn too_many_entries() -> io::Error {
    io::Error::other(format!("there are over {MAX_ENTRIES} files; give the sandbox a smaller folder"))
}
