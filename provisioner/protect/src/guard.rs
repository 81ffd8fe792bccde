//! The guard of one sandbox, from before its start until after its end.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::PipeReader;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use napbox_shared::journal::{Journal, Priority, QUOTA_FOLDER};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::check::Outcome;
use crate::mounts::{self, Hidden};
use crate::registry::{self, Member};
use crate::requests::Ask;
use crate::{Checker, Held, Policy, Queue, Registry, recovery, worktrees};

/// The minimum time between two checks, so that a build's thousands of changes are batched.
const MIN_INTERVAL: Duration = Duration::from_millis(25);
/// How often an active sandbox's files are checked without an event, since writes through a hard link raise none.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A sandbox that rewrites a file as fast as it is restored would keep its version in place, so it is stopped.
const MAX_REPAIRS: usize = 20;
const REPAIR_PERIOD: Duration = Duration::from_secs(10);
const MAX_UNREPORTED: usize = 1000;

pub enum Alarm {
    /// This hidden path is no longer the one that its mount covers.
    Uncovered(PathBuf),
    /// It keeps changing this protected file.
    Persistent(PathBuf),
}

/// Keeps one sandbox's protected files as approved.
pub struct Guard {
    state: Mutex<State>,
    /// A copy of the registry's flag, for callers that must not wait for a check to end.
    is_active: AtomicBool,
    hidden: Vec<Hidden>,
    sealed: Vec<PathBuf>,
}

struct State {
    checker: Checker,
    /// `None` once the sandbox has ended.
    member: Option<Member>,
    /// The sealed folders, and the pipe whose closing ends the watching thread.
    held_open: Vec<OwnedFd>,
    unreported: Vec<Held>,
    /// The queue's requests when it was last read.
    known_requests: HashSet<(String, SystemTime)>,
    repairs: HashMap<PathBuf, Vec<Instant>>,
}

impl Guard {
    /// Approves the files as they are, unless another sandbox that can write them is active.
    ///
    /// With `has_mounts`, the backend must make the [`sealed`](Self::sealed) folders read-only. `on_alarm` is called
    /// from the guard's own thread.
    pub fn start(
        mut policy: Policy,
        state_dir: &Path,
        has_mounts: bool,
        on_alarm: impl Fn(Alarm) + Send + 'static,
    ) -> Result<Arc<Self>> {
        let folder = registry::folder_in(state_dir);
        napbox_shared::atomic::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        let hidden: Vec<_> = policy.hidden.iter().map(|path| Hidden::note(path)).collect();
        // No mount covers a missing path, so the sandbox could create it.
        policy.hidden = hidden.iter().filter(|hidden| hidden.exists()).map(|hidden| hidden.path.clone()).collect();
        let journal =
            Journal::watching(&policy.roots, &policy.excluded(), &state_dir.join(QUOTA_FOLDER), Priority::High);
        let mut checker = Checker::new(policy.clone(), state_dir, journal);
        checker.read_journal();
        let known_requests = Queue::in_state_dir(state_dir).last_asked();

        let mut registry = Some(Registry::lock(state_dir)?);
        let abandoned = registry.iter().flat_map(|registry| &registry.members).filter(|member| member.is_abandoned());
        for member in abandoned.map(|member| member.path.clone()).collect::<Vec<_>>() {
            recovery::recover(state_dir, &member, true, &mut registry);
        }
        registry.iter().for_each(|registry| checker.load(registry));
        if let Some(failure) = checker.check(checker.live_pass(), &mut registry).failures.pop() {
            return Err(failure);
        }
        let (seals, folders) = if has_mounts {
            mounts::choose_seals(&policy, checker.history.approved.keys())
        } else {
            Default::default()
        };
        let sealed: Vec<_> = seals.iter().map(|seal| seal.path.clone()).collect();
        checker.mounting = [&sealed[..], &policy.hidden].concat();
        let member = Some(registry.context("the turn was lost")?.join(policy, seals)?);

        let (stopped, watching) = std::io::pipe()?;
        let held_open = folders.into_iter().map(OwnedFd::from).chain([watching.into()]).collect();
        let state =
            State { checker, member, held_open, unreported: Vec::new(), known_requests, repairs: HashMap::new() };
        let guard = Arc::new(Self { state: state.into(), is_active: false.into(), hidden, sealed });
        let weak = Arc::downgrade(&guard);
        std::thread::Builder::new().name("guard".into()).spawn(move || watch(&weak, &stopped, on_alarm))?;
        Ok(guard)
    }

    pub fn sealed(&self) -> &[PathBuf] {
        &self.sealed
    }

    /// This sandbox's file in the registry, and a descriptor that keeps it locked.
    pub fn for_keeper(&self) -> Result<(PathBuf, File)> {
        let state = self.state.lock();
        let member = state.member.as_ref().context("the sandbox has ended")?;
        Ok((member.path.clone(), member.file.try_clone()?))
    }

    /// Why each check scans the folders, if it does.
    pub fn reason_for_scanning(&self) -> Option<&'static str> {
        let state = self.state.lock();
        state.member.as_ref().and(state.checker.journal.reason_for_scanning())
    }

    /// Fails if another sandbox may have swapped a folder for a link while the backend mounted it by its path.
    pub fn confirm_mounts(&self) -> Result<()> {
        let mut state = self.state.lock();
        if state.checker.journal.reason_for_scanning().is_none() && state.checker.read_journal() {
            state.check_live();
        }
        state.checker.mounting.clear();
        match state.checker.moved.take() {
            Some(path) => bail!("{} was moved or replaced while the sandbox started; try again", path.display()),
            None => Ok(()),
        }
    }

    /// A hidden path that the sandbox may be able to read by now.
    pub fn uncovered(&self) -> Option<&Path> {
        self.hidden.iter().find(|hidden| hidden.is_uncovered()).map(|hidden| hidden.path.as_path())
    }

    /// Whether changes may be the sandbox's.
    pub fn is_active(&self) -> bool {
        self.is_active.load(Ordering::SeqCst)
    }

    /// Marks the sandbox active. Earlier changes count as the user's, unless it was active already.
    pub fn begin_work(&self) -> Result<()> {
        let mut state = self.state.lock();
        if state.member.as_ref().is_none_or(Member::is_active) {
            return Ok(());
        }
        if state.checker.read_journal() {
            state.check_live();
        }
        state.member.iter_mut().try_for_each(|member| member.set_active(true))?;
        self.is_active.store(true, Ordering::SeqCst);
        state.lock_worktrees()
    }

    /// Checks everything. If `is_idle` confirms that nothing ran meanwhile, later changes count as the user's.
    pub fn settle(&self, is_idle: impl FnOnce() -> bool) -> Result<()> {
        let mut state = self.state.lock();
        if !state.member.as_ref().is_some_and(Member::is_active) {
            return Ok(());
        }
        let mut registry = None;
        let outcome = state.checker.settle(&mut registry);
        if let Some(failure) = state.record(outcome).pop() {
            return Err(failure);
        }
        let State { checker, member: Some(member), .. } = &mut *state else { return Ok(()) };
        if is_idle() {
            if !checker.worktree_locks.is_empty() {
                checker.unlock_worktrees(Registry::lock_once(&mut registry, &checker.state_dir)?, &member.path);
            }
            member.set_active(false)?;
            self.is_active.store(false, Ordering::SeqCst);
        }
        Ok(())
    }

    /// The changes in its folders that any guard has held since the last call.
    pub fn take_held(&self) -> Vec<Held> {
        let State { checker, unreported, known_requests, .. } = &mut *self.state.lock();
        let queue = Queue::in_state_dir(&checker.state_dir);
        let asked = queue.last_asked();
        for request in asked.difference(known_requests).filter_map(|(name, _)| queue.by_name(name).ok()?) {
            if let Ask::File(change) = &request.ask
                && checker.policy.covers(&change.path)
                && unreported.iter().all(|held| held.request.as_ref() != Some(&request.id))
            {
                unreported.push(Held::new(change, Some(request.id.clone())));
            }
        }
        *known_requests = asked;
        std::mem::take(unreported)
    }

    /// The last check, for when the sandbox's processes are gone. If it fails, the keeper or the next wake repeats it.
    pub fn finish(&self) {
        let leave = || {
            self.settle(|| true)?;
            let state = self.state.lock();
            let Some(member) = &state.member else { return Ok(()) };
            Registry::lock(&state.checker.state_dir).map(|mut registry| registry.leave(&member.path))
        };
        leave().inspect_err(|error| tracing::warn!("{error:#}")).ok();
        self.release();
    }

    /// Stops watching, but keeps unreported changes. Without [`finish`](Self::finish), the keeper does the last check.
    pub fn release(&self) {
        let state = &mut *self.state.lock();
        state.member = None;
        self.is_active.store(false, Ordering::SeqCst);
        let Checker { policy, state_dir, .. } = &state.checker;
        state.checker = Checker::new(policy.clone(), state_dir, Journal::scanning(&[], &[]));
        state.held_open.clear();
    }
}

impl State {
    fn check_live(&mut self) -> Option<Alarm> {
        let pass = self.checker.live_pass();
        let outcome = self.checker.check(pass, &mut None);
        self.repairs.retain(|_, times| {
            times.retain(|time| time.elapsed() < REPAIR_PERIOD);
            !times.is_empty()
        });
        for held in &outcome.held {
            self.repairs.entry(held.path.clone()).or_default().push(Instant::now());
        }
        self.record(outcome);
        let persistent = self.repairs.iter().find(|(_, times)| times.len() >= MAX_REPAIRS);
        persistent.map(|(path, _)| Alarm::Persistent(path.clone()))
    }

    /// Logs and queues the held changes, and returns the failures.
    fn record(&mut self, Outcome { held, failures, .. }: Outcome) -> Vec<anyhow::Error> {
        for held in held {
            tracing::warn!(target: crate::LOG_OF_HELD, request = held.request, "undid {} {:?}; see `napbox requests`", held.summary, held.path);
            let is_new = !self.unreported.iter().any(|other| other.request.is_some() && other.request == held.request);
            self.unreported.extend((is_new && self.unreported.len() < MAX_UNREPORTED).then_some(held));
        }
        failures
    }

    fn lock_worktrees(&self) -> Result<()> {
        let Checker { worktree_locks, policy, state_dir, .. } = &self.checker;
        if !worktree_locks.is_empty() && self.member.as_ref().is_some_and(Member::is_active) {
            let _turn = Registry::lock(state_dir)?;
            worktree_locks.iter().for_each(|lock| worktrees::lock(lock, policy));
        }
        Ok(())
    }
}

/// Checks on journal events, when a grace period ends, and at regular intervals.
fn watch(guard: &Weak<Guard>, stopped: &PipeReader, on_alarm: impl Fn(Alarm)) {
    let mut last_check = Instant::now();
    let mut interval = CHECK_INTERVAL;
    while let Some(guard) = guard.upgrade() {
        let mut state = guard.state.lock();
        let Some(is_active) = state.member.as_ref().map(Member::is_active) else { return };
        let events = state.checker.journal.descriptor();
        let is_due = is_active && last_check.elapsed() >= interval;
        let is_waiting = state.checker.history.graces.any_waiting();
        let began = Instant::now();
        let has_changed = (events.is_some() || is_due) && state.checker.read_journal();
        let mut alarm = None;
        if has_changed || is_due || is_waiting {
            let locks = state.checker.worktree_locks.clone();
            alarm = state.check_live();
            if locks != state.checker.worktree_locks {
                state.lock_worktrees().ok();
            }
            // Scanning a large tree must not hog the processor.
            interval = CHECK_INTERVAL.max(10 * began.elapsed());
            last_check = Instant::now();
        }
        let is_waiting = state.checker.history.graces.any_waiting();
        drop(state);
        if let Some(alarm) = alarm.or_else(|| guard.uncovered().map(|path| Alarm::Uncovered(path.into()))) {
            on_alarm(alarm);
        }
        drop(guard);

        let mut awaited = vec![PollFd::new(stopped, PollFlags::IN)];
        poll(&mut awaited, Timespec::try_from(MIN_INTERVAL).ok().as_ref()).ok();
        awaited.extend(events.as_ref().map(|events| PollFd::new(events, PollFlags::IN)));
        if !is_waiting {
            poll(&mut awaited, Timespec::try_from(CHECK_INTERVAL).ok().as_ref()).ok();
        }
    }
}
