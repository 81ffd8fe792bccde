//! A cgroup for all the processes of one sandbox. It is of version 2, the only one that can be delegated safely.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "napbox-sandbox-";
/// Holds the processes. A sandbox can mount the cgroup that it is in, so the limits lie above that.
const LEAF: &str = "inside";
/// An empty cgroup that is this old was left by a process that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

pub struct Cgroup {
    folder: PathBuf,
    processes: File,
}

impl Cgroup {
    /// Whether one with this controller could be made. This creates nothing.
    pub fn offers(controller: &str) -> bool {
        own_folder().and_then(|own| find_parent(&own, &[controller])).is_ok()
    }

    pub fn make(memory: Option<u64>, pids: Option<usize>) -> io::Result<Self> {
        let controllers: Vec<_> = [memory.map(|_| "memory"), pids.map(|_| "pids")].into_iter().flatten().collect();
        let own = own_folder()?;
        let parent = find_parent(&own, &controllers)?;
        remove_abandoned(&parent);

        let folder = parent.join(format!("{PREFIX}{}", super::new_sandbox_id()));
        fs::create_dir(&folder)?;
        let configure = || {
            if let Some(bytes) = memory {
                fs::write(folder.join("memory.max"), bytes.to_string())?;
                // The file is missing where the kernel has no swap.
                fs::write(folder.join("memory.swap.max"), "0").ok();
            }
            let inherited = read(&own, "pids.max").and_then(|limit| limit.trim().parse().ok());
            if let Some(limit) = pids.into_iter().chain(inherited).min() {
                fs::write(folder.join("pids.max"), limit.to_string())?;
            }
            fs::create_dir(folder.join(LEAF))?;
            File::options().write(true).open(folder.join(LEAF).join("cgroup.procs"))
        };
        let processes = configure().inspect_err(|_| remove(&folder))?;
        Ok(Self { folder, processes })
    }

    /// Moves the calling process in. It neither allocates nor locks.
    pub fn enter(&self) -> io::Result<()> {
        (&self.processes).write_all(b"0")
    }

    /// Whether the kernel has killed a process over the memory limit.
    pub fn has_killed(&self) -> bool {
        read(&self.folder, "memory.events").is_some_and(|text| {
            text.lines().filter_map(|line| line.strip_prefix("oom_kill ")).any(|count| count != "0")
        })
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        remove(&self.folder);
    }
}

fn own_folder() -> io::Result<PathBuf> {
    let memberships = fs::read_to_string("/proc/self/cgroup")?;
    let own = memberships.lines().find_map(|line| line.strip_prefix("0::/")).ok_or(io::ErrorKind::Unsupported)?;
    Ok(Path::new(ROOT).join(own))
}

fn find_parent(own: &Path, controllers: &[&str]) -> io::Result<PathBuf> {
    // A cgroup with processes cannot delegate controllers, so the new one is usually a sibling of this process's.
    // That is only allowed if it escapes no limit of this process's cgroup.
    let is_set = |file: &str| read(own, file).is_some_and(|limit| !limit.starts_with("max"));
    let beside = own.parent().filter(|_| !["memory.max", "memory.high", "cpu.max"].into_iter().any(is_set));
    let offers_all = |folder: &&Path| {
        let offered = read(folder, "cgroup.subtree_control").unwrap_or_default();
        controllers.iter().all(|wanted| offered.split_whitespace().any(|name| name == *wanted))
    };
    let parent = [own].into_iter().chain(beside).find(offers_all).ok_or(io::ErrorKind::Unsupported)?;
    // The kernel asks for this right when a process moves beneath `parent`.
    File::options().write(true).open(parent.join("cgroup.procs"))?;
    Ok(parent.into())
}

fn read(folder: &Path, file: &str) -> Option<String> {
    fs::read_to_string(folder.join(file)).ok()
}

/// The kernel refuses to remove one that has processes.
fn remove(folder: &Path) {
    fs::remove_dir(folder.join(LEAF)).ok();
    fs::remove_dir(folder).ok();
}

fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().to_string_lossy().starts_with(PREFIX) && age() > Some(ABANDONED_AFTER) {
            remove(&entry.path());
        }
    }
}
