//! Lists a folder, or the files changed beneath it, with at most one page in memory.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail};
use cap_std::fs::{Dir, DirEntry, Metadata, MetadataExt};
use napbox_base::{OWN_FOLDER, SKILLS_FOLDER};
use napbox_shared::prepared;
use rustix::time::{ClockId, clock_gettime};

use super::layout::{Area, WorkspacePath};
use super::walk::open_folder;
use super::{HostFiles, Offloads, failure, not_a_folder, unless_missing};
use crate::host_files::{FileInfo, FileList, FileQuery};

/// In the workdir: deliveries, offloads and installed packages are not the agent's work.
pub const NEVER_NEW: [&str; 3] = [SKILLS_FOLDER, OWN_FOLDER, prepared::VENV];
const MAX_SEEN_ENTRIES: usize = 1_000_000;
/// Each level holds descriptors open.
const MAX_DEPTH: usize = 64;
/// The clock used for file timestamps. On Linux it lags the precise clock.
const FILE_CLOCK: ClockId = cfg_select! { target_os = "linux" => ClockId::RealtimeCoarse, _ => ClockId::Realtime };

struct Scan<'a> {
    files: &'a HostFiles,
    query: &'a FileQuery,
    limit: usize,
    /// The first entries after the cursor: one more than a page, to tell whether another follows.
    page: BTreeMap<String, FileInfo>,
    seen: usize,
    incomplete: bool,
}

impl HostFiles {
    pub fn list(&self, located: &WorkspacePath, query: &FileQuery) -> Result<FileList> {
        let limit = query.checked_limit()?;
        let as_of = UNIX_EPOCH + Duration::try_from(clock_gettime(FILE_CLOCK)).unwrap_or_default();
        let located = self.resolve(located)?;
        if located.is_in(OWN_FOLDER) {
            Offloads::recover(self)?;
        }
        let mut scan = Scan { files: self, query, limit, page: BTreeMap::new(), seen: 0, incomplete: false };
        if is_workdir(&located) {
            scan.workdir(&located)?;
        } else {
            let (parent, name) = self.open_parent(&located, false)?;
            if !parent.symlink_metadata(name).map_err(failure("list", &located))?.is_dir() {
                bail!(not_a_folder(&located.name()));
            }
            let listed = open_folder(&parent, name).and_then(|folder| scan.folder(&folder, &located, 0));
            listed.map_err(failure("list", &located))?;
        }
        Ok(FileList::page(scan.page.into_values().collect(), limit, scan.incomplete, as_of))
    }
}

impl Scan<'_> {
    /// The workdir may not exist yet. Mounts are added separately, since they appear in it only in the sandbox.
    fn workdir(&mut self, located: &WorkspacePath) -> Result<()> {
        let files = self.files;
        if let Some(top) = unless_missing(files.open_top(located))? {
            self.folder(&top, located, 0).map_err(failure("list", located))?;
        }
        for mount in files.layout.mounts() {
            let top = files.open_top(&mount)?;
            match self.query.since {
                Some(_) => self.incomplete |= self.folder(&top, &mount, 1).is_err(),
                None => self.offer(&mount, || top.dir_metadata())?,
            }
        }
        Ok(())
    }

    fn folder(&mut self, folder: &Dir, located: &WorkspacePath, depth: usize) -> io::Result<()> {
        for entry in folder.entries()? {
            self.seen += 1;
            if self.seen > MAX_SEEN_ENTRIES {
                self.incomplete = true;
                break;
            }
            // An entry that was deleted during the scan does not make the listing incomplete.
            let outcome = self.entry(folder, &entry?, located, depth);
            self.incomplete |= outcome.is_err_and(|error| error.kind() != io::ErrorKind::NotFound);
        }
        Ok(())
    }

    fn entry(&mut self, folder: &Dir, entry: &DirEntry, parent: &WorkspacePath, depth: usize) -> io::Result<()> {
        let name = entry.file_name();
        let located = parent.child(&name);
        let is_noise = self.query.since.is_some() && NEVER_NEW.iter().any(|it| name == *it);
        if is_workdir(parent) && (is_noise || self.files.layout.is_mount(&name))
            || self.files.is_hidden(&located).unwrap_or(true)
        {
            return Ok(());
        }
        let Some(since) = self.query.since else { return self.offer(&located, || entry.metadata()) };
        let found = entry.metadata()?;
        match found.is_dir() {
            true if depth == MAX_DEPTH => Err(io::Error::other("it is nested too deeply")),
            true => self.folder(&open_folder(folder, &name)?, &located, depth + 1),
            false if found.is_symlink() && prepared::is_in_place(&located.path, &folder.read_link_contents(&name)?) => {
                Ok(())
            }
            false if changed(&found) >= since => self.offer(&located, || Ok(found)),
            false => Ok(()),
        }
    }

    fn offer(&mut self, located: &WorkspacePath, found: impl FnOnce() -> io::Result<Metadata>) -> io::Result<()> {
        let path = located.path.to_str().ok_or(io::ErrorKind::InvalidFilename)?;
        let is_before = self.query.after.as_deref().is_some_and(|after| path <= after);
        let last = self.page.keys().next_back().filter(|_| self.page.len() > self.limit);
        if is_before || last.is_some_and(|last| path > last.as_str()) {
            return Ok(());
        }
        self.page.insert(path.into(), self.files.info(located, &found()?));
        if self.page.len() > self.limit + 1 {
            self.page.pop_last();
        }
        Ok(())
    }
}

fn is_workdir(located: &WorkspacePath) -> bool {
    located.area == Area::Workdir && located.is_top()
}

/// The ctime. Unlike the mtime, it is also updated by `mv`, `cp -p` and `tar x`, and no command can set it.
fn changed(found: &Metadata) -> SystemTime {
    UNIX_EPOCH + Duration::new(found.ctime().try_into().unwrap_or(0), found.ctime_nsec().try_into().unwrap_or(0))
}
