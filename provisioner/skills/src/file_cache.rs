//! Caches values computed from a file until the file changes.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

/// The kernel stamps files from a clock that ticks at least every 10 ms.
const FINE_TICK: Duration = Duration::from_millis(50);
/// File systems that keep whole seconds, or every other one.
const COARSE_TICK: Duration = Duration::from_millis(2050);
/// A cache that grows past this starts afresh, since the sandbox can make any number of files.
const MAX_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 256;

/// One version of one file. It includes the change time, which no program can set back.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    inode: u64,
    device: u64,
    size: u64,
    modified: (i64, i64),
    changed: Duration,
}

impl Stamp {
    /// `None` while the last change is so recent that another could follow with the same times.
    /// Take it before reading the file.
    pub fn of(metadata: &Metadata) -> Option<Self> {
        let changed = Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec().try_into().ok()?);
        is_settled(changed, SystemTime::UNIX_EPOCH.elapsed().ok()?).then(|| Self {
            inode: metadata.ino(),
            device: metadata.dev(),
            size: metadata.size(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed,
        })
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
    pub fn get(&self, file: &File, work: impl FnOnce(u64) -> io::Result<T>) -> io::Result<T> {
        let metadata = file.metadata()?;
        let Some(stamp) = Stamp::of(&metadata) else { return work(metadata.len()) };
        if let Some(known) = self.entries.lock().results.get(&stamp) {
            return Ok(known.clone());
        }
        let result = work(metadata.len())?;
        let mut entries = self.entries.lock();
        if entries.bytes > MAX_BYTES {
            *entries = Entries { results: BTreeMap::new(), bytes: 0 };
        }
        entries.bytes += ENTRY_BYTES + (self.heap_bytes)(&result);
        entries.results.insert(stamp, result.clone());
        Ok(result)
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
