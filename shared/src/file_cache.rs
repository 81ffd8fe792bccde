//! Caches values computed from a file until the file changes.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rustix::fs::Stat;
use serde::{Deserialize, Serialize};

/// The kernel stamps files from a clock that ticks at least every 10 ms.
const FINE_TICK: Duration = Duration::from_millis(50);
/// File systems that keep whole seconds, or every other one.
const COARSE_TICK: Duration = Duration::from_millis(2050);
/// A cache that grows past this starts afresh, since the sandbox can make any number of files.
const MAX_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 256;

/// One version of one file: its device, inode, size and change time, which no program can set. The workbench stores it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp(u64, u64, i64, u64);

impl Stamp {
    /// `None` while the last change is so recent that another could follow with the same times.
    /// Take it before reading the file.
    pub fn of(stat: &Stat) -> Option<Self> {
        // Some file systems keep the time of creation in place of the change time.
        let (seconds, nanoseconds) = (stat.st_ctime, stat.st_ctime_nsec).max((stat.st_mtime, stat.st_mtime_nsec));
        let changed = Duration::new(seconds.try_into().ok()?, nanoseconds.try_into().ok()?);
        let stamp = Self(stat.st_dev as _, stat.st_ino, stat.st_size, changed.as_nanos().try_into().ok()?);
        is_settled(changed, SystemTime::UNIX_EPOCH.elapsed().ok()?).then_some(stamp)
    }
}

fn is_settled(changed: Duration, now: Duration) -> bool {
    now.saturating_sub(changed) > if changed.subsec_nanos() == 0 { COARSE_TICK } else { FINE_TICK }
}

/// The results of one function of a file's bytes.
pub struct FileCache<T> {
    entries: Mutex<Entries<T>>,
    heap_bytes: fn(&T) -> usize,
}

struct Entries<T> {
    results: BTreeMap<Stamp, T>,
    bytes: usize,
}

impl<T: Clone> FileCache<T> {
    pub const fn new(heap_bytes: fn(&T) -> usize) -> Self {
        Self { entries: Mutex::new(Entries { results: BTreeMap::new(), bytes: 0 }), heap_bytes }
    }

    /// `work` is given the file's size.
    pub fn get(&self, file: &std::fs::File, work: impl FnOnce(u64) -> io::Result<T>) -> io::Result<T> {
        let stat = rustix::fs::fstat(file)?;
        self.get_by_stat(&stat, || work(stat.st_size.unsigned_abs()))
    }

    pub fn get_by_stat(&self, file: &Stat, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let Some(stamp) = Stamp::of(file) else { return work() };
        if let Some(known) = self.entries.lock().results.get(&stamp) {
            return Ok(known.clone());
        }
        let result = work()?;
        let mut entries = self.entries.lock();
        if entries.bytes > MAX_BYTES {
            *entries = Entries { results: BTreeMap::new(), bytes: 0 };
        }
        entries.bytes += ENTRY_BYTES + (self.heap_bytes)(&result);
        entries.results.insert(stamp, result.clone());
        Ok(result)
    }

    /// For a file whose bytes may have changed although its times have not.
    pub fn forget(&self, file: &Stat) {
        Stamp::of(file).and_then(|stamp| self.entries.lock().results.remove(&stamp));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_trusted_only_once_its_clock_has_ticked() {
        let at = Duration::from_millis;
        assert!(!is_settled(at(1_001), at(1_011)));
        assert!(is_settled(at(1_001), at(1_101)));
        assert!(!is_settled(at(1_000), at(2_900)), "whole seconds");
        assert!(is_settled(at(1_000), at(3_100)));
        assert!(!is_settled(at(9_001), at(1_001)), "the clock was set back");
    }
}
