//! Lists a folder, or what changed beneath it, a page at a time.

use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use napbox_shared::paging::{Page, Paging, Paths};
use napbox_shared::prepared;
use napbox_shared::protocol::trees::{FileStat, List, Listing};
use napbox_shared::tree::{Limits, open_parent, walk};
use rustix::fs::{FileType, Stat};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use crate::blocking::Stop;

/// The walk counts the listed folder too.
const LIMITS: Limits = Limits { entries: 1_000_000 + 1, bytes: u64::MAX, depth: 200 };
const MAX_LISTED_DEPTH: usize = 64;

pub fn inspect(path: &Path) -> Result<Option<FileStat>> {
    match rustix::fs::stat(path) {
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
        found => Ok(Some(entry_of(&found.with_context(|| format!("cannot reach {}", path.display()))?))),
    }
}

pub fn list(path: &Path, list: &List, stop: &Stop) -> Result<Listing> {
    // Files are stamped by this clock, which lags the precise one.
    let now = clock_gettime(ClockId::RealtimeCoarse);
    let listing = format!("{:?}", (path, &list.except, list.since));
    let paging =
        Paging { listing, after: list.after.as_deref(), count: list.limit, now: time(now.tv_sec, now.tv_nsec) };
    let look_up = |inner: &str| Ok(entry_of(&rustix::fs::lstat(path.join(inner))?));
    let search = |listing: &mut Paths| search(path, list, LIMITS, stop, listing);
    let Page { entries, incomplete, as_of } = paging.page(search, look_up)?;
    Ok(Listing { entries: entries.into_iter().collect(), incomplete, as_of })
}

fn search(path: &Path, list: &List, mut limits: Limits, stop: &Stop, listing: &mut Paths) -> Result<()> {
    let (parent, name) = match path.parent() {
        Some(_) => open_parent(path)?,
        None => (std::fs::File::open(path)?, ".".as_ref()),
    };
    let walked = walk(&parent, name, &mut limits, &mut |found| {
        stop.check()?;
        let Some(inner) = found.path.to_str() else {
            listing.incomplete = true;
            return Ok(false);
        };
        if inner.is_empty() || list.except.iter().any(|name| name == inner) {
            return Ok(inner.is_empty());
        }
        if list.since.is_some() && found.kind().is_dir() {
            let can_enter = found.path.iter().count() <= MAX_LISTED_DEPTH && path.join(inner).read_dir().is_ok();
            listing.incomplete |= !can_enter;
            return Ok(can_enter);
        }
        let is_recent = list.since.is_none_or(|since| time(found.stat.st_ctime, found.stat.st_ctime_nsec) >= since);
        let is_prepared = || list.since.is_some() && found.kind().is_symlink() && prepared::is_link(&path.join(inner));
        if is_recent && !is_prepared() {
            listing.offer(inner);
        }
        Ok(false)
    });
    match walked {
        Err(error) if error.kind() == io::ErrorKind::QuotaExceeded => listing.incomplete = true,
        walked => walked.with_context(|| format!("cannot list {}", path.display()))?,
    }
    Ok(())
}

fn entry_of(stat: &Stat) -> FileStat {
    let size = if FileType::from_raw_mode(stat.st_mode).is_file() { stat.st_size.unsigned_abs() } else { 0 };
    FileStat { mode: stat.st_mode, size, modified: time(stat.st_mtime, stat.st_mtime_nsec) }
}

fn time(seconds: impl TryInto<u64>, nanoseconds: impl TryInto<u32>) -> SystemTime {
    let since = Duration::new(seconds.try_into().unwrap_or(0), nanoseconds.try_into().unwrap_or(0));
    UNIX_EPOCH.checked_add(since).unwrap_or(UNIX_EPOCH)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_search_sees_a_million_entries() {
        for (seen, is_incomplete) in [(999_998, false), (999_999, true)] {
            let searching = crate::blocking::run(move |stop| {
                let folder = tempfile::tempdir()?;
                ["one", "two"].iter().try_for_each(|name| std::fs::write(folder.path().join(name), ""))?;
                let list = List { path: String::new(), except: Vec::new(), since: None, after: None, limit: 10 };
                let limits = Limits { entries: LIMITS.entries - seen, ..LIMITS };
                let paging = Paging { listing: String::new(), after: None, count: 10, now: UNIX_EPOCH };
                paging.page(|paths| search(folder.path(), &list, limits, stop, paths), |_| Ok(()))
            });
            assert_eq!(searching.await.unwrap().incomplete, is_incomplete);
        }
    }
}
