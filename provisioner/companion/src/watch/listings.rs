//! Keeps the listings of a watcher's folders between polls, until a journal reports a change in them.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use napbox_base::blocking;
use napbox_config::Config;
use napbox_shared::journal::{Journal, Priority, QUOTA_FOLDER, Seen};
use napbox_shared::task;
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use super::filter::Filter;
use crate::files::Stamp;

/// In one process, so that most inotify instances are left to the history.
const MAX_JOURNALS: usize = 8;
/// A journal ends once its watcher has not been polled for one whole period.
const PERIOD: Duration = Duration::from_secs(300);

static KEPT: Mutex<Vec<(Key, Weak<AsyncMutex<Listings>>)>> = Mutex::new(Vec::new());

/// What is watched of one folder.
#[derive(Default)]
pub struct Listing {
    pub folders: Vec<PathBuf>,
    pub files: Vec<(String, Stamp)>,
    /// All its entries, watched or not.
    pub entries: usize,
}

/// All that listings depend on.
pub struct Key {
    /// On this host, and without links.
    folder: PathBuf,
    inode: u64,
    filter: Filter,
    config: Arc<Config>,
}

#[derive(Default)]
pub struct Listings {
    /// By their paths from the watched folder.
    pub known: BTreeMap<PathBuf, Listing>,
    journal: Option<Journal>,
    has_started: bool,
    was_polled: bool,
}

impl Key {
    /// `None` unless `folder` is one. This blocks.
    pub fn new(folder: PathBuf, filter: Filter, config: Arc<Config>) -> Option<Self> {
        let inode = folder.symlink_metadata().ok().filter(|found| found.is_dir())?.ino();
        Some(Self { folder, inode, filter, config })
    }

    /// The listings that are still true. `None` if none are kept.
    pub async fn listings(&self) -> Result<Option<OwnedMutexGuard<Listings>>> {
        let kept = KEPT.lock().iter().filter(|(key, _)| key == self).find_map(|(_, kept)| kept.upgrade());
        let Some(kept) = kept else { return Ok(None) };
        let mut listings = kept.lock_owned().await;
        let (folder, filter, config) = (self.folder.clone(), self.filter.clone(), self.config.clone());
        blocking(move || {
            if !std::mem::replace(&mut listings.has_started, true) {
                listings.journal = Some(start_journal(&folder, filter, &config.state_dir));
            }
            listings.forget_changed(&folder);
            Ok(Some(listings))
        })
        .await
    }

    /// Has the next poll start a journal, if there is room. So a watcher that is polled once takes no watches.
    pub fn keep(self) {
        let mut kept = KEPT.lock();
        kept.retain(|(_, listings)| listings.strong_count() > 0);
        if kept.len() == MAX_JOURNALS || kept.iter().any(|(key, _)| *key == self) {
            return;
        }
        let listings = Arc::<AsyncMutex<Listings>>::default();
        kept.push((self, Arc::downgrade(&listings)));
        task::spawn(async move {
            tokio::time::sleep(PERIOD).await;
            while std::mem::take(&mut listings.lock().await.was_polled) {
                tokio::time::sleep(PERIOD).await;
            }
        });
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        (&self.folder, self.inode, &self.filter) == (&other.folder, other.inode, &other.filter)
            && Arc::ptr_eq(&self.config, &other.config)
    }
}

impl Listings {
    fn forget_changed(&mut self, top: &Path) {
        self.was_polled = true;
        // The listings are a scan already, so one by the journal would be wasted.
        self.journal.take_if(|journal| journal.reason_for_scanning().is_some());
        let Some(journal) = &mut self.journal else { return self.known.clear() };
        // The folder may have been removed and made again, even with the same inode.
        let rescanned = Vec::from_iter((!journal.has_watch_on(top)).then(|| top.to_owned()));
        journal.read_in_detail(&rescanned, |path, seen| {
            let Ok(path) = path.strip_prefix(top) else { return };
            path.parent().and_then(|parent| self.known.remove(parent));
            while seen == Seen::ScanStart
                && let Some((folder, _)) = self.known.range(path.to_owned()..).next()
                && folder.starts_with(path)
            {
                self.known.remove(&folder.clone());
            }
        });
    }
}

fn start_journal(folder: &Path, filter: Filter, state_dir: &Path) -> Journal {
    let top = folder.to_owned();
    let journal =
        Journal::watching(&[folder.into()], &[state_dir.into()], &state_dir.join(QUOTA_FOLDER), Priority::Spare);
    journal.selecting(move |path, is_folder| {
        path.strip_prefix(&top).is_ok_and(|path| if is_folder { filter.enters(path) } else { filter.matches(path) })
    })
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_folder_that_was_missing_at_a_poll_is_watched_again() {
        let (scratch, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let top = scratch.path().join("dist");
        fs::create_dir(&top).unwrap();
        let journal = Some(start_journal(&top, Filter::new(&[], true).unwrap(), state.path()));
        let mut listings = Listings { journal, ..Listings::default() };
        let mut keeps_listing = || {
            listings.known.insert(PathBuf::new(), Listing::default());
            listings.forget_changed(&top);
            !listings.known.is_empty()
        };
        keeps_listing();
        fs::remove_dir(&top).unwrap();
        keeps_listing();
        fs::create_dir(&top).unwrap();
        assert!(!keeps_listing());
        assert!(keeps_listing());
        fs::write(top.join("new"), "").unwrap();
        assert!(!keeps_listing());
    }
}
