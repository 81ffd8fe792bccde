//! Keeps the journals of all processes within half of the user's inotify instances and watches.
//!
//! Each journal locks one numbered file, whose length is the number of watches that it may have.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::Priority;
use crate::disk::lock;

/// Claimed ahead, so that a growing tree seldom needs the lock.
const SPARE_WATCHES: usize = 256;

/// What only a journal of high priority takes.
const RESERVED_WATCHES: usize = 1000;
const RESERVED_INSTANCES: usize = 2;

pub struct Quota {
    priority: Priority,
    folder: PathBuf,
    file: File,
    watches: usize,
}

impl Quota {
    /// `None` if all instances are taken.
    pub fn claim(folder: &Path, priority: Priority) -> io::Result<Option<Self>> {
        fs::create_dir_all(folder)?;
        let _lock = lock(folder)?;
        let instances = share_of("instances");
        let first = match priority {
            Priority::High => 0,
            Priority::Low => RESERVED_INSTANCES.max(instances / 4),
            Priority::Spare => RESERVED_INSTANCES.max(instances - instances / 4),
        };
        for number in first..instances {
            let file =
                File::options().write(true).create(true).truncate(false).open(folder.join(number.to_string()))?;
            if file.try_lock().is_ok() {
                file.set_len(0)?;
                return Ok(Some(Self { priority, folder: folder.into(), file, watches: 0 }));
            }
        }
        Ok(None)
    }

    /// Grows to this many watches, if the others leave room.
    pub fn covers(&mut self, watches: usize) -> bool {
        if watches > self.watches {
            self.grow(watches + SPARE_WATCHES).ok();
        }
        watches <= self.watches
    }

    fn grow(&mut self, wanted: usize) -> io::Result<()> {
        let _lock = lock(&self.folder)?;
        let mut taken = 0;
        for entry in fs::read_dir(&self.folder)? {
            let file = File::open(entry?.path())?;
            if file.try_lock_shared().is_err() {
                taken += file.metadata()?.len() as usize;
            }
        }
        let all = share_of("watches");
        let unreserved = all.saturating_sub(RESERVED_WATCHES);
        let (most, most_of_all) = match self.priority {
            Priority::High => (all, all),
            // Half, so that a journal of high priority has room to watch the same folders.
            Priority::Low => (unreserved / 2, unreserved),
            Priority::Spare => (unreserved, unreserved / 4),
        };
        let granted = wanted.min(most).min(self.watches + most_of_all.saturating_sub(taken));
        self.file.set_len(granted as u64)?;
        self.watches = granted;
        Ok(())
    }
}

/// Half of the user's limit, which a user namespace may have lowered.
fn share_of(what: &str) -> usize {
    let settings = [format!("/proc/sys/fs/inotify/max_user_{what}"), format!("/proc/sys/user/max_inotify_{what}")];
    let limits = settings.iter().filter_map(|path| fs::read_to_string(path).ok()?.trim().parse::<usize>().ok());
    limits.min().unwrap_or(0) / 2
}
