//! Tells which tree an orphan came from.
//!
//! A daemon sheds its parent, its session and often its environment, but it keeps its resource limits. Linux has not
//! enforced the limit on file locks since 2.4, so each tree carries a number of its own there. That costs one system
//! call for each spawn, and needs neither cgroups nor a supervising process.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use rustix::process::{Resource, Rlimit, setrlimit};

/// Starts at the clock, so that a napbox within a sandbox does not repeat the outer one's marks.
static NEXT_MARK: LazyLock<AtomicU64> =
    LazyLock::new(|| AtomicU64::new(SystemTime::UNIX_EPOCH.elapsed().map_or(1 << 60, |time| time.as_nanos() as u64)));

#[derive(Clone, Copy)]
pub struct TreeMark(u64);

impl TreeMark {
    /// Puts a new mark on this process for its next child to inherit; `None` where the system refuses.
    pub fn for_next_child() -> Option<Self> {
        let mark = NEXT_MARK.fetch_add(1, Ordering::Relaxed);
        setrlimit(Resource::Locks, Rlimit { current: Some(mark), maximum: None }).ok()?;
        Some(Self(mark))
    }

    pub fn is_on(self, pid: i32) -> bool {
        let limits = std::fs::read_to_string(format!("/proc/{pid}/limits")).unwrap_or_default();
        let locks = limits.lines().find_map(|line| line.strip_prefix("Max file locks"));
        locks.and_then(|locks| locks.split_whitespace().next()?.parse().ok()) == Some(self.0)
    }
}
