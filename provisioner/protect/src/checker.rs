//! Joins the journal, the finder and the check for one policy.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use napbox_shared::journal::Journal;

use crate::check::{Check, Memory, Outcome};
use crate::disk::NameInFolder;
use crate::finder::Finder;
use crate::grace::Pass;
use crate::leads::Leads;
use crate::policy::Policy;
use crate::roster::Turn;
use crate::worktrees;

/// git is taken to be at work for this long after it has touched its index.
const GIT_PAUSE: Duration = Duration::from_millis(300);

const MAX_ROUNDS: usize = 16;

pub struct Checker {
    pub policy: Policy,
    pub state_dir: PathBuf,
    pub journal: Journal,
    pub memory: Memory,
    /// As of the last check.
    pub worktree_locks: Vec<PathBuf>,
    /// Paths that are being mounted, and the first step on the way to one that the journal has reported since.
    pub mounting: Vec<PathBuf>,
    pub moved: Option<PathBuf>,
    leads: Leads,
    has_stashed: bool,
    last_change: Instant,
    last_use_of_git: Option<Instant>,
}

impl Checker {
    pub fn new(policy: Policy, state_dir: &Path, journal: Journal) -> Self {
        Self {
            policy,
            state_dir: state_dir.into(),
            journal,
            memory: Memory::default(),
            worktree_locks: Vec::new(),
            mounting: Vec::new(),
            moved: None,
            leads: Leads::default(),
            has_stashed: false,
            last_change: Instant::now(),
            last_use_of_git: None,
        }
    }

    /// Takes over what the guards that are there already have approved, and forgets what none of them needs.
    pub fn load(&mut self, turn: &Turn) {
        let entries = turn.ledger.retain(|path| turn.is_guarded(path)).into_iter();
        entries.filter(|entry| self.policy.covers(&entry.path)).for_each(|entry| self.memory.remember(entry));
    }

    /// Says whether anything may have changed.
    pub fn read_journal(&mut self) -> bool {
        let mut has_changed = false;
        let mut is_git = false;
        let is_watching = self.journal.reason_for_scanning().is_none();
        // Revealing a folder may uncover the next.
        for _ in 0..napbox_shared::paths::MAX_PATH_BYTES / 2 {
            let has_scanned = self.journal.read(|path, is_link| {
                has_changed = true;
                is_git |= path.file_name().is_some_and(|name| name == "index.lock");
                self.has_stashed |= path.ends_with("refs/stash");
                self.leads.note(path, is_link);
                if is_watching && self.mounting.iter().any(|mount| mount.starts_with(path)) {
                    self.moved.get_or_insert_with(|| path.into());
                }
                if !self.memory.stamps.is_empty() {
                    self.memory.stamps.remove(path);
                }
            });
            if has_changed && !has_scanned {
                self.last_change = Instant::now();
            }
            let reveal = |folder: &PathBuf| {
                let root = self.policy.root_of(folder).filter(|_| self.policy.covers(folder));
                root.and_then(|root| NameInFolder::at(root, folder).ok()).is_some_and(|entry| entry.reveal())
            };
            if self.journal.take_unreadable().into_iter().filter(reveal).count() == 0 {
                break;
            }
        }
        self.last_use_of_git = is_git.then(Instant::now).or(self.last_use_of_git);
        has_changed
    }

    pub fn live_pass(&self) -> Pass {
        let is_git_busy = self.last_use_of_git.is_some_and(|last| last.elapsed() < GIT_PAUSE);
        Pass::Live { is_git_busy, rest: self.last_change.elapsed() }
    }

    /// Checks the files as of the last [`read_journal`](Self::read_journal).
    pub fn check(&mut self, pass: Pass, turn: &mut Option<Turn>) -> Outcome {
        let Self { policy, state_dir, memory, .. } = self;
        let mut check =
            Check { policy, state_dir, memory, pass, has_stashed: self.has_stashed, turn, outcome: Outcome::default() };
        self.leads.overlong.iter().for_each(|path| check.shorten(path));
        let git_dirs = Finder::new(policy, &mut check, &self.leads.links).follow(&mut self.leads.named);
        self.worktree_locks = worktrees::locks_for_unseen(&git_dirs, policy);
        let outcome = check.finish();
        outcome.failures.iter().for_each(|failure| tracing::warn!("{failure:#}"));
        outcome
    }

    /// Repeats a full check until it finds nothing, since what is put back may lead to more.
    pub fn settle(&mut self, turn: &mut Option<Turn>) -> Outcome {
        let mut all = Outcome::default();
        for round in 1.. {
            self.read_journal();
            let outcome = self.check(Pass::Full, turn);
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

    /// Lifts the locks on worktrees, but for those that the sandboxes still at work need.
    pub fn unlock_worktrees(&self, turn: &Turn, own: &Path) {
        let is_free = |lock: &&PathBuf| turn.suspects(lock).all(|member| member.path == own);
        self.worktree_locks.iter().filter(is_free).for_each(|lock| worktrees::unlock(lock, &self.policy));
    }
}
