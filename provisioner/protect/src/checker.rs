//! Joins the journal, the finder and the check for one policy.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use napbox_shared::journal::Journal;

use crate::check::{Check, History, Outcome};
use crate::grace::Pass;
use crate::{Candidates, Finder, NameInFolder, Policy, Registry, worktrees};

/// git counts as busy for this long after it has touched its index.
const GIT_PAUSE: Duration = Duration::from_millis(300);

const MAX_ROUNDS: usize = 16;

pub struct Checker {
    pub policy: Policy,
    pub state_dir: PathBuf,
    pub journal: Journal,
    pub history: History,
    /// As of the last check.
    pub worktree_locks: Vec<PathBuf>,
    /// Paths that are being mounted. `moved` is the first of them, or of their ancestors, to change meanwhile.
    pub mounting: Vec<PathBuf>,
    pub moved: Option<PathBuf>,
    candidates: Candidates,
    has_stashed: bool,
    last_change: Instant,
    last_git_use: Option<Instant>,
}

impl Checker {
    pub fn new(policy: Policy, state_dir: &Path, journal: Journal) -> Self {
        Self {
            policy,
            state_dir: state_dir.into(),
            journal,
            history: History::default(),
            worktree_locks: Vec::new(),
            mounting: Vec::new(),
            moved: None,
            candidates: Candidates::default(),
            has_stashed: false,
            last_change: Instant::now(),
            last_git_use: None,
        }
    }

    /// Loads what running guards have approved, and drops the entries that none of them needs.
    pub fn load(&mut self, registry: &Registry) {
        let entries = registry.ledger.retain(|path| registry.is_guarded(path)).into_iter();
        entries.filter(|entry| self.policy.covers(&entry.path)).for_each(|entry| self.history.remember(entry));
    }

    /// Returns whether anything may have changed.
    pub fn read_journal(&mut self) -> bool {
        let mut has_changed = false;
        let mut is_git = false;
        let is_watching = self.journal.reason_for_scanning().is_none();
        // A folder that is made listable may contain another unlistable one.
        for _ in 0..napbox_shared::MAX_PATH_BYTES / 2 {
            let has_scanned = self.journal.read(|path, is_link| {
                has_changed = true;
                is_git |= path.file_name().is_some_and(|name| name == "index.lock");
                self.has_stashed |= path.ends_with("refs/stash");
                self.candidates.note(path, is_link);
                if is_watching && self.mounting.iter().any(|mount| mount.starts_with(path)) {
                    self.moved.get_or_insert_with(|| path.into());
                }
                if !self.history.stamps.is_empty() {
                    self.history.stamps.remove(path);
                }
            });
            if has_changed && !has_scanned {
                self.last_change = Instant::now();
            }
            let make_listable = |folder: &PathBuf| {
                let root = self.policy.root_of(folder).filter(|_| self.policy.covers(folder));
                root.and_then(|root| NameInFolder::at(root, folder).ok()).is_some_and(|entry| entry.make_listable())
            };
            if self.journal.take_unreadable().into_iter().filter(make_listable).count() == 0 {
                break;
            }
        }
        self.last_git_use = is_git.then(Instant::now).or(self.last_git_use);
        has_changed
    }

    pub fn live_pass(&self) -> Pass {
        let is_git_busy = self.last_git_use.is_some_and(|last| last.elapsed() < GIT_PAUSE);
        Pass::Live { is_git_busy, idle: self.last_change.elapsed() }
    }

    /// Checks the files as of the last [`read_journal`](Self::read_journal).
    pub fn check(&mut self, pass: Pass, registry: &mut Option<Registry>) -> Outcome {
        let Self { policy, state_dir, history, .. } = self;
        let mut check = Check {
            policy,
            state_dir,
            history,
            pass,
            has_stashed: self.has_stashed,
            registry,
            outcome: Outcome::default(),
        };
        self.candidates.overlong.iter().for_each(|path| check.shorten(path));
        let git_dirs = Finder::new(policy, &mut check, &self.candidates.links).follow(&mut self.candidates.named);
        self.worktree_locks = worktrees::locks_for_unseen(&git_dirs, policy);
        let outcome = check.finish();
        outcome.failures.iter().for_each(|failure| tracing::warn!("{failure:#}"));
        outcome
    }

    /// Repeats a full check until it finds nothing, since a restored file may refer to more protected files.
    pub fn settle(&mut self, registry: &mut Option<Registry>) -> Outcome {
        let mut all = Outcome::default();
        for round in 1.. {
            self.read_journal();
            let outcome = self.check(Pass::Full, registry);
            all.failures = outcome.failures;
            if outcome.held.is_empty() {
                break;
            }
            all.held.extend(outcome.held);
            if round == MAX_ROUNDS {
                all.failures.push(anyhow::anyhow!("protected files keep changing as fast as they are put back"));
                break;
            }
        }
        self.has_stashed = false;
        all
    }

    /// Unlocks the worktrees, except those that other active sandboxes need locked.
    pub fn unlock_worktrees(&self, registry: &Registry, own: &Path) {
        let is_free = |lock: &&PathBuf| registry.suspects(lock).all(|member| member.path == own);
        self.worktree_locks.iter().filter(is_free).for_each(|lock| worktrees::unlock(lock, &self.policy));
    }
}
