//! Finds this process's descendants in /proc and ends them. Everything here blocks.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpid, kill_process, kill_process_group};

use super::ProcessTree;

/// How long to wait for killed processes. One that is stuck in the kernel dies when it comes out.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(25);

pub struct Child {
    pub pid: i32,
    pub session: i32,
    /// Its own, and those of the children that it has reaped.
    pub cpu_ticks: u64,
    parent: i32,
    group: i32,
    is_dead: bool,
}

/// Which of this process's descendants to act on.
#[derive(Clone, Copy)]
pub enum Selection<'a> {
    Everything,
    Tree(&'a ProcessTree),
}

/// Kills every descendant of this process, which must be a subreaper or PID 1, and waits until they are gone.
pub fn kill_descendants() {
    kill(Selection::Everything);
}

pub fn end(selection: Selection, grace: Duration) {
    if !signal(selection, Signal::TERM) {
        return;
    }
    repeat_for(grace, || !living(selection).is_empty());
    kill(selection);
}

fn kill(selection: Selection) {
    repeat_for(KILL_TIMEOUT, || signal(selection, Signal::KILL));
}

/// Signals parents before their children, so that no shell moves on to its next command. Says whether it found any.
pub fn signal(selection: Selection, signal: Signal) -> bool {
    let processes = living(selection);
    // A process group is signalled atomically, so no fork can outrun the signal.
    let group = match selection {
        Selection::Tree(tree) if tree.is_running() && kill_process_group(tree.root, signal).is_ok() => Some(tree.root),
        _ => None,
    };
    for process in &processes {
        if Pid::from_raw(process.group) != group
            && let Some(pid) = Pid::from_raw(process.pid)
        {
            kill_process(pid, signal).ok();
        }
    }
    !processes.is_empty()
}

fn repeat_for(limit: Duration, mut is_unfinished: impl FnMut() -> bool) {
    let start = Instant::now();
    let mut pause = Duration::from_micros(500);
    while is_unfinished() && start.elapsed() < limit {
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// The selected processes, parents first.
pub fn living(selection: Selection) -> Vec<Child> {
    with_zombies(selection).into_iter().filter(|process| !process.is_dead).collect()
}

pub fn with_zombies(selection: Selection) -> Vec<Child> {
    let mut children_of: HashMap<i32, Vec<Child>> = HashMap::new();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Some(process) = entry.file_name().to_str().and_then(read_process) {
            children_of.entry(process.parent).or_default().push(process);
        }
    }
    let mut found = children_of.remove(&getpid().as_raw_pid()).unwrap_or_default();
    if let Selection::Tree(tree) = selection {
        found.retain(|child| tree.includes(child));
    }
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children_of.remove(&process.pid).unwrap_or_default());
        next += 1;
    }
    found
}

pub fn read_process(name: &str) -> Option<Child> {
    let pid = name.parse().ok()?;
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The program's name comes first and may hold any byte, a bracket too.
    let after_name = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?;
    let fields: Vec<&str> = after_name.split_whitespace().take(18).collect();
    let [state, parent, group, session, .., user, system, reaped_user, reaped_system, _, _, threads] = fields[..]
    else {
        return None;
    };
    Some(Child {
        pid,
        parent: parent.parse().ok()?,
        group: group.parse().ok()?,
        session: session.parse().ok()?,
        cpu_ticks: [user, system, reaped_user, reaped_system].iter().filter_map(|it| it.parse::<u64>().ok()).sum(),
        // A process whose first thread has ended looks like a zombie while its other threads run.
        is_dead: matches!(state, "Z" | "X") && matches!(threads, "0" | "1"),
    })
}
