//! The last check for a sandbox whose napbox has died: by its keeper at once, or else at the next wake.

use std::io::BufRead;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use napbox_shared::journal::Journal;
use rustix::process::{Pid, test_kill_process};

use crate::checker::Checker;
use crate::roster::Turn;

/// How long a sandbox may take to end once napbox has.
const END_TIMEOUT: Duration = Duration::from_secs(10);
/// What is assumed for that where its processes cannot be seen from here.
const UNSEEN_END: Duration = Duration::from_secs(3);

/// The keeper's work. `input` may give the id of the process with which the sandbox ends, and closes with napbox.
pub fn keep(state_dir: &Path, member: &Path, input: impl BufRead) -> Result<()> {
    let mut first_process = None;
    for line in input.lines().map_while(Result::ok) {
        first_process = line.parse().ok().and_then(Pid::from_raw).filter(|pid| is_running(*pid));
    }
    if !member.exists() {
        return Ok(());
    }
    let began = Instant::now();
    let has_ended = || first_process.map_or(began.elapsed() > UNSEEN_END, |pid| !is_running(pid));
    loop {
        let is_last = has_ended();
        let mut turn = Some(Turn::take(state_dir)?);
        if recover(state_dir, member, is_last, &mut turn) || is_last || began.elapsed() > END_TIMEOUT {
            return Ok(());
        }
        drop(turn);
        let pause = Instant::now();
        while !has_ended() && pause.elapsed() < Duration::from_millis(200) {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

/// Checks a sandbox's files if it was at work. Says whether that was the end of it, and it has left the roster.
pub(crate) fn recover(state_dir: &Path, member: &Path, has_ended: bool, turn: &mut Option<Turn>) -> bool {
    let Some(held) = turn.as_ref() else { return false };
    let Some(found) = held.members.iter().find(|found| found.path == member) else { return true };
    if found.is_at_work() {
        let policy = found.sandbox.policy.clone();
        let journal = Journal::scanning(&policy.roots, &policy.excluded());
        let mut checker = Checker::new(policy, state_dir, journal);
        checker.load(held);
        if !checker.settle(turn).failures.is_empty() || !has_ended {
            return false;
        }
        turn.iter().for_each(|turn| checker.unlock_worktrees(turn, member));
    }
    turn.iter_mut().for_each(|turn| turn.leave(member));
    true
}

/// Nobody may be left to reap it, and another user's cannot be signalled.
fn is_running(pid: Pid) -> bool {
    match std::fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid())) {
        Ok(stat) => !stat.rsplit(')').next().is_some_and(|fields| fields.starts_with(" Z")),
        Err(_) => test_kill_process(pid) != Err(rustix::io::Errno::SRCH),
    }
}
