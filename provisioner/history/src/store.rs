//! The history of one state directory, which any number of processes use at once.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use napbox_base::create_private_dir;
use napbox_shared::atomic::sync_file_system;

use crate::{Objects, Writer};

/// In the state directory. The number is that of the format.
const FOLDER: &str = "history/1";
pub(crate) const TIMELINES: &str = "timelines";
/// Locked shared by each [`Lease`].
pub(crate) const USERS: &str = "users.lock";
/// Exists while what a purge or a destroy has freed is yet to be removed.
pub(crate) const COLLECTION_DUE: &str = "collection-due";
/// Its name while a collection runs, so that one that is killed is repeated.
pub(crate) const COLLECTING: &str = "collecting";
/// Two numbers of eight bytes: the store's size now, and after the last collection if that could not make it fit.
const USAGE: &str = "usage";

#[derive(Clone)]
pub struct Store {
    pub(crate) folder: PathBuf,
    pub objects: Objects,
    pub max_bytes: u64,
    pub max_file_bytes: u64,
}

/// While it is held, no object goes that a timeline named when it began, or that it has written or looked for since.
pub struct Lease {
    writer: Writer,
    store: Store,
    lock: File,
}

impl Store {
    /// Creates nothing.
    pub fn new(state_dir: &Path, max_bytes: u64, max_file_bytes: u64) -> Self {
        let folder = state_dir.join(FOLDER);
        Self { objects: Objects { folder: folder.join("objects") }, folder, max_bytes, max_file_bytes }
    }

    /// This never waits: a collection moves the file away before it locks it.
    pub fn lease(&self) -> Result<Lease> {
        let path = self.folder.join(USERS);
        loop {
            let lock = match open_or_create(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    create_private_dir(&self.objects.folder)?;
                    continue;
                }
                lock => lock.with_context(|| format!("cannot open {}", path.display()))?,
            };
            match lock.try_lock_shared() {
                Err(fs::TryLockError::WouldBlock) => continue,
                locked => locked.with_context(|| format!("cannot lock {}", path.display()))?,
            }
            if fs::metadata(&path).ok().map(|file| file.ino()) == Some(lock.metadata()?.ino()) {
                return Ok(Lease { writer: Writer::new(self.objects.clone()), store: self.clone(), lock });
            }
        }
    }

    /// Makes all that is stored survive a power cut.
    pub fn sync(&self) -> Result<()> {
        sync_file_system(&self.folder).with_context(|| format!("cannot write {} to the disk", self.folder.display()))
    }

    /// Whether [`collect`](Self::collect) has work. What had to stay the last time is not looked at again too soon.
    pub fn is_collection_due(&self) -> bool {
        let [now, after_last] = self.usage();
        now > self.max_bytes.max(after_last.saturating_add(self.max_bytes / 10))
            || [COLLECTION_DUE, COLLECTING].iter().any(|name| self.folder.join(name).exists())
    }

    pub(crate) fn usage(&self) -> [u64; 2] {
        File::open(self.folder.join(USAGE)).map(|file| read_usage(&file)).unwrap_or_default()
    }

    /// It takes no lock. What two processes add at the same instant may be missed until the next collection.
    pub(crate) fn change_usage(&self, change: impl FnOnce([u64; 2]) -> [u64; 2]) -> io::Result<()> {
        let file = open_or_create(&self.folder.join(USAGE))?;
        file.write_all_at(change(read_usage(&file)).map(u64::to_le_bytes).as_flattened(), 0)
    }
}

fn read_usage(file: &File) -> [u64; 2] {
    let mut numbers = [[0; 8]; 2];
    file.read_exact_at(numbers.as_flattened_mut(), 0).ok();
    numbers.map(u64::from_le_bytes)
}

pub(crate) fn open_or_create(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

impl Deref for Lease {
    type Target = Writer;

    fn deref(&self) -> &Writer {
        &self.writer
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Writer {
        &mut self.writer
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let added @ 1.. = self.writer.added_bytes {
            self.store.change_usage(|[now, after_last]| [now.saturating_add(added), after_last]).ok();
        }
        // Closing is not enough: a child between fork and exec has a copy of the descriptor.
        self.lock.unlock().ok();
    }
}
