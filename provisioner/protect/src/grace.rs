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
    /// `None` while the file is as approved.
    since: Option<Instant>,
    is_in_this_check: bool,
}

impl Graces {
    pub fn must_wait(&mut self, path: &Path, change: Change, pass: Pass) -> bool {
        let Pass::Live { is_git_busy, idle } = pass else {
            self.0.remove(path);
            return false;
        };
        let now = Instant::now();
        let new = Seen { first: now, last: now, since: None, is_in_this_check: false };
        let seen = self.0.entry(path.into()).or_insert(new);
        let age = now - *seen.since.get_or_insert(now);
        seen.last = now;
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
            seen.since = seen.since.filter(|_| std::mem::take(&mut seen.is_in_this_check));
            seen.last.elapsed() < GIT_COOLDOWN
        });
    }

    /// As of the last check.
    pub fn any_waiting(&self) -> bool {
        self.0.values().any(|seen| seen.since.is_some())
    }
}
