//! The last check for a sandbox whose napbox has died: by its keeper at once, or else at the next wake.

use std::io::BufRead;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use napbox_shared::journal::Journal;
use rustix::process::{Pid, test_kill_process};

use crate::{Checker, Registry};

/// How long a sandbox may take to end once napbox has.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);
/// Used where the sandbox's processes cannot be seen from here.
const ASSUMED_EXIT_TIME: Duration = Duration::from_secs(3);

/// Runs the keeper. `input` may give the id of the sandbox's first process, and closes when napbox exits.
pub fn keep(state_dir: &Path, member: &Path, input: impl BufRead) -> Result<()> {
    let mut first_process = None;
    for line in input.lines().map_while(Result::ok) {
        first_process = line.parse().ok().and_then(Pid::from_raw).filter(|pid| is_running(*pid));
    }
    if !member.exists() {
        return Ok(());
    }
    let began = Instant::now();
    let has_ended = || first_process.map_or(began.elapsed() > ASSUMED_EXIT_TIME, |pid| !is_running(pid));
    loop {
        let is_last = has_ended();
        let mut registry = Some(Registry::lock(state_dir)?);
        if recover(state_dir, member, is_last, &mut registry) || is_last || began.elapsed() > EXIT_TIMEOUT {
            return Ok(());
        }
        drop(registry);
        let pause = Instant::now();
        while !has_ended() && pause.elapsed() < Duration::from_millis(200) {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

/// Checks a sandbox's files if it was active. Returns whether it is finished, and so out of the registry.
pub(crate) fn recover(state_dir: &Path, member: &Path, has_ended: bool, registry: &mut Option<Registry>) -> bool {
    let Some(held) = registry.as_ref() else { return false };
    let Some(found) = held.members.iter().find(|found| found.path == member) else { return true };
    if found.is_active() {
        let policy = found.sandbox.policy.clone();
        let journal = Journal::scanning(&policy.roots, &policy.excluded());
        let mut checker = Checker::new(policy, state_dir, journal);
        checker.load(held);
        if !checker.settle(registry).failures.is_empty() || !has_ended {
            return false;
        }
        registry.iter().for_each(|registry| checker.unlock_worktrees(registry, member));
    }
    registry.iter_mut().for_each(|registry| registry.leave(member));
    true
}

/// Reads /proc first, since an unreaped zombie can still be signalled and another user's process cannot.
fn is_running(pid: Pid) -> bool {
    match std::fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid())) {
        Ok(stat) => !stat.rsplit(')').next().is_some_and(|fields| fields.starts_with(" Z")),
        Err(_) => test_kill_process(pid) != Err(rustix::io::Errno::SRCH),
    }
}
