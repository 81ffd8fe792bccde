//! A sandbox's processes as this host sees them, so that no figure comes from the sandbox. Everything here blocks.
//!
//! It follows the kernel's lists of children, so its cost does not grow with the host's other processes.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process};

/// A process can start another between the listing and the signal.
const MAX_ROUNDS: usize = 20;

/// All beneath one gateway, which adopts the orphans.
#[derive(Clone, Copy)]
pub struct Processes {
    gateway: u32,
}

pub struct Process {
    id: u32,
    pub threads: u64,
    /// Its own, and those of the children that it has reaped.
    pub cpu_ticks: u64,
    /// With all that it shares, and the files that it has mapped.
    pub resident_bytes: u64,
}

impl Processes {
    pub fn can_be_listed() -> bool {
        Path::new("/proc/thread-self/children").exists()
    }

    /// The gateway must have started nothing yet. `None` if this user cannot see it.
    pub fn beneath(keeper: u32) -> Option<Self> {
        let mut gateway = keeper;
        while let Some(child) = children_of(gateway)?.pop() {
            gateway = child;
        }
        Some(Self { gateway })
    }

    /// Where the host finds `path` of the sandbox.
    pub fn path_of(&self, path: &Path) -> PathBuf {
        format!("/proc/{}/root{}", self.gateway, path.display()).into()
    }

    pub fn list(&self) -> Vec<Process> {
        let mut found = Vec::new();
        self.visit(|id| found.extend(Process::read(id)));
        found
    }

    /// Each is stopped before its children are listed, so that none can outrun this. Returns whether there was any.
    pub fn kill_all(&self) -> bool {
        let kill_some = || {
            let mut stopped = Vec::new();
            self.visit(|id| {
                signal(id, Signal::STOP);
                stopped.push(id);
            });
            stopped.iter().for_each(|id| signal(*id, Signal::KILL));
            !stopped.is_empty()
        };
        (0..MAX_ROUNDS).take_while(|_| kill_some()).count() > 0
    }

    /// Parents come first.
    fn visit(&self, mut visit: impl FnMut(u32)) {
        let mut waiting = children_of(self.gateway).unwrap_or_default();
        while let Some(id) = waiting.pop() {
            visit(id);
            waiting.extend(children_of(id).unwrap_or_default());
        }
    }
}

impl Process {
    fn read(id: u32) -> Option<Self> {
        let fields = stat_fields(&format!("/proc/{id}"))?;
        let threads = *fields.get(17)?;
        // Once its first thread has ended, only the others show its memory.
        let pages = match *fields.get(21)? {
            0 if threads > 1 => threads_of(id)?.find_map(|it| stat_fields(&it)?.get(21).copied().filter(|it| *it > 0)),
            pages => Some(pages),
        };
        let resident_bytes = pages.unwrap_or(0) * page_bytes();
        Some(Self { id, threads: threads.max(1), cpu_ticks: fields.get(11..15)?.iter().sum(), resident_bytes })
    }

    /// Its part of the memory that only its end frees. This is slow, and where the kernel withholds it, too high.
    pub fn own_bytes(&self) -> u64 {
        let table = fs::read_to_string(format!("/proc/{}/smaps_rollup", self.id)).unwrap_or_default();
        let kibibytes = |name| table.split_once(name)?.1.split_whitespace().next()?.parse::<u64>().ok();
        let sum: Option<u64> = ["Pss_Anon:", "Pss_Shmem:", "SwapPss:"].into_iter().map(kibibytes).sum();
        let resident = || Self::read(self.id).map_or(0, |now| now.resident_bytes);
        sum.map_or_else(resident, |sum| sum << 10)
    }

    pub fn kill(&self) {
        signal(self.id, Signal::KILL);
    }
}

/// Those after the program's name, which may hold any byte. One that is no count is 0.
fn stat_fields(folder: &str) -> Option<Vec<u64>> {
    let stat = fs::read(format!("{folder}/stat")).ok()?;
    let after_name = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?;
    Some(after_name.split_whitespace().take(22).map(|field| field.parse().unwrap_or(0)).collect())
}

fn threads_of(id: u32) -> Option<impl Iterator<Item = String>> {
    Some(fs::read_dir(format!("/proc/{id}/task")).ok()?.flatten().map(|entry| entry.path().display().to_string()))
}

fn children_of(id: u32) -> Option<Vec<u32>> {
    let lists: String = threads_of(id)?.filter_map(|it| fs::read_to_string(format!("{it}/children")).ok()).collect();
    Some(lists.split_whitespace().filter_map(|id| id.parse().ok()).collect())
}

fn signal(id: u32, signal: Signal) {
    if let Some(id) = Pid::from_raw(id.cast_signed()) {
        kill_process(id, signal).ok();
    }
}

#[allow(unsafe_code)]
fn page_bytes() -> u64 {
    // SAFETY: it only returns a number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) }.unsigned_abs()
}
