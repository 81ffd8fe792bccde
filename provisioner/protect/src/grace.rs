//! Grace periods: how long a change stays in place while a program may still be working on the file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// While its author may still be writing it.
const WRITE: Duration = Duration::from_millis(50);
/// For an empty or missing file, which starts nothing. Also how long a tree must be idle after a deletion.
const EMPTY: Duration = Duration::from_secs(1);
/// While git is changing the work tree. A rebase would stop at a file that was put back midway.
const GIT: Duration = Duration::from_secs(5);
/// A file must be unchanged for this long before it gets git's grace period again.
const GIT_COOLDOWN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    /// `idle` is the time since the last change of any file.
    Live { is_git_busy: bool, idle: Duration },
    /// A call or the sandbox has ended, so nothing waits.
    Full,
}

pub enum Change {
    /// Part of a git operation that may take any length of time.
    Unfinished,
    Deleted {
        is_at_the_top: bool,
    },
    Emptied,
    Written {
        is_in_work_tree: bool,
    },
}

#[derive(Default)]
pub struct Graces(HashMap<PathBuf, Seen>);

struct Seen {
    first: Instant,
    last: Instant,
    /// `None` while the file is as approved, or as git is known to leave it for a while.
    changed_since: Option<Instant>,
    /// `None` unless it is missing or empty. git deletes a file before it writes it, however long it has differed.
    blank_since: Option<Instant>,
    is_in_this_check: bool,
    was_in_last_check: bool,
}

impl Seen {
    fn new(now: Instant) -> Self {
        let (changed_since, blank_since) = (None, None);
        Self { first: now, last: now, changed_since, blank_since, is_in_this_check: false, was_in_last_check: false }
    }
}

impl Graces {
    pub fn must_wait(&mut self, path: &Path, change: Change, pass: Pass) -> bool {
        self.must_wait_at(Instant::now(), path, change, pass)
    }

    fn must_wait_at(&mut self, now: Instant, path: &Path, change: Change, pass: Pass) -> bool {
        let Pass::Live { is_git_busy, idle } = pass else {
            self.0.remove(path);
            return false;
        };
        let seen = self.0.entry(path.into()).or_insert_with(|| Seen::new(now));
        let is_blank = matches!(change, Change::Deleted { .. } | Change::Emptied);
        seen.last = now;
        seen.changed_since = (!matches!(change, Change::Unfinished)).then(|| seen.changed_since.unwrap_or(now));
        seen.blank_since = is_blank.then(|| seen.blank_since.unwrap_or(now));
        let age = now - seen.blank_since.or(seen.changed_since).unwrap_or(now);
        seen.is_in_this_check = match change {
            Change::Unfinished => true,
            // To put a file back into a folder that is being removed would make the removal fail.
            Change::Deleted { is_at_the_top } => age < EMPTY || idle < EMPTY && !is_at_the_top,
            Change::Emptied => age < EMPTY,
            Change::Written { is_in_work_tree } => {
                age < WRITE || is_in_work_tree && is_git_busy && now - seen.first < GIT
            }
        };
        seen.is_in_this_check
    }

    pub fn is_waiting(&self, path: &Path) -> bool {
        self.0.get(path).is_some_and(|seen| seen.is_in_this_check)
    }

    pub fn end_check(&mut self) {
        self.0.retain(|_, seen| {
            seen.was_in_last_check = std::mem::take(&mut seen.is_in_this_check);
            if !seen.was_in_last_check {
                (seen.changed_since, seen.blank_since) = (None, None);
            }
            seen.last.elapsed() < GIT_COOLDOWN
        });
    }

    /// As of the last check.
    pub fn any_waiting(&self) -> bool {
        self.0.values().any(|seen| seen.was_in_last_check)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DELETED: Change = Change::Deleted { is_at_the_top: true };
    const WRITTEN: Change = Change::Written { is_in_work_tree: true };

    /// Whether each of these checks, given in milliseconds from the first, leaves the change in place.
    fn waits<const N: usize>(is_git_busy: bool, checks: [(u64, Change); N]) -> [bool; N] {
        let (mut graces, start) = (Graces::default(), Instant::now());
        checks.map(|(millis, change)| {
            let (now, pass) = (start + Duration::from_millis(millis), Pass::Live { is_git_busy, idle: Duration::ZERO });
            let must_wait = graces.must_wait_at(now, "file".as_ref(), change, pass);
            graces.end_check();
            must_wait
        })
    }

    #[test]
    fn each_step_of_gits_rewrite_gets_its_time_after_a_long_stash() {
        assert_eq!(waits(false, [(0, Change::Unfinished), (9000, DELETED), (9025, Change::Emptied)]), [true; 3]);
        assert_eq!(waits(false, [(0, Change::Unfinished), (9000, WRITTEN), (9100, WRITTEN)]), [true, true, false]);
    }

    #[test]
    fn a_deletion_within_a_rebase_is_timed_from_its_own_start() {
        assert_eq!(waits(true, [(0, WRITTEN), (2000, DELETED), (3000, DELETED)]), [true, true, false]);
    }

    #[test]
    fn deleting_a_written_file_in_between_gains_it_no_time() {
        assert_eq!(waits(false, [(0, WRITTEN), (40, DELETED), (80, WRITTEN)]), [true, true, false]);
    }
}
