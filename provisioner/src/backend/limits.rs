//! What a sandbox on this host may use: memory, the size of a file, and devices.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::process::Command;

const CGROUP_ROOT: &str = "/sys/fs/cgroup";
const CGROUP_PREFIX: &str = "napbox-sandbox-";
/// An empty cgroup that is this old was left by a process that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// The default limits nothing and adds no device.
#[derive(Clone, Default)]
pub struct Limits {
    /// To be kept until the sandbox's processes are gone.
    pub memory: Option<Arc<MemoryLimit>>,
    pub file_size: Option<u64>,
    /// Character devices, and folders of them, which appear at their host paths.
    pub devices: Vec<PathBuf>,
}

impl Limits {
    /// Has `command`, and all that it starts, run within the limits. If they cannot be set, it does not start.
    #[allow(unsafe_code)]
    pub(super) fn impose_on(&self, command: &mut Command) {
        let (memory, file_size) = (self.memory.clone(), self.file_size);
        if memory.is_none() && file_size.is_none() {
            return;
        }
        let impose = move || {
            file_size.map_or(Ok(()), |bytes| lower(Resource::Fsize, bytes))?;
            match memory.as_deref() {
                Some(MemoryLimit { cgroup: Some(cgroup), .. }) => (&cgroup.processes).write_all(b"0"),
                // Unlike a limit on the address space, this leaves out what runtimes only reserve.
                Some(MemoryLimit { bytes, .. }) => lower(Resource::Data, *bytes),
                None => Ok(()),
            }
        };
        // SAFETY: the closure makes system calls alone, and neither allocates nor locks.
        unsafe { command.pre_exec(impose) };
    }
}

/// Lowers the hard limit too, which a process without capabilities cannot raise again.
fn lower(resource: Resource, bytes: u64) -> io::Result<()> {
    let limit = Some(getrlimit(resource).maximum.map_or(bytes, |present| present.min(bytes)));
    Ok(setrlimit(resource, Rlimit { current: limit, maximum: limit })?)
}

/// A cgroup for all of a sandbox's processes where one can be made, else a resource limit for each.
pub struct MemoryLimit {
    bytes: u64,
    cgroup: Option<Cgroup>,
}

impl MemoryLimit {
    pub fn new(bytes: u64) -> Self {
        let cgroup = Cgroup::make(bytes).inspect_err(|error| tracing::debug!("no cgroup for a sandbox: {error}")).ok();
        Self { bytes, cgroup }
    }

    /// `cgroup` or `rlimit`.
    pub fn means(&self) -> &'static str {
        if self.cgroup.is_some() { "cgroup" } else { "rlimit" }
    }

    /// What the sandbox can do in spite of it.
    pub fn gap(&self) -> Option<&'static str> {
        let gap = "Its memory is limited for each process, not in sum, and shared memory and files in memory are not counted.";
        self.cgroup.is_none().then_some(gap)
    }

    /// Whether the kernel has killed a process over it. A resource limit only makes allocations fail.
    pub fn has_killed(&self) -> bool {
        let events = self.cgroup.as_ref().and_then(|cgroup| read(&cgroup.folder, "memory.events"));
        events.is_some_and(|text| {
            text.lines().filter_map(|line| line.strip_prefix("oom_kill ")).any(|count| count != "0")
        })
    }
}

/// Of version 2, the only one that can be delegated safely.
struct Cgroup {
    folder: PathBuf,
    processes: File,
}

impl Cgroup {
    fn make(bytes: u64) -> io::Result<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let own = memberships.lines().find_map(|line| line.strip_prefix("0::/")).ok_or(io::ErrorKind::Unsupported)?;
        let own = Path::new(CGROUP_ROOT).join(own);
        // A cgroup with processes cannot hand controllers down, so the place is mostly beside this process's own.
        // That must not lift a limit which the own one sets.
        let is_set = |file: &str| read(&own, file).is_some_and(|limit| !limit.starts_with("max"));
        let beside = own.parent().filter(|_| !["memory.max", "memory.high", "cpu.max"].into_iter().any(is_set));
        let offers_memory =
            |folder: &&Path| read(folder, "cgroup.subtree_control").is_some_and(|on| on.contains("memory"));
        let parent = [own.as_path()].into_iter().chain(beside).find(offers_memory).ok_or(io::ErrorKind::Unsupported)?;
        // The kernel asks for this right when a process moves beneath `parent`.
        File::options().write(true).open(parent.join("cgroup.procs"))?;
        remove_abandoned(parent);

        let folder = parent.join(format!("{CGROUP_PREFIX}{}", super::new_sandbox_id()));
        fs::create_dir(&folder)?;
        let configure = || {
            fs::write(folder.join("memory.max"), bytes.to_string())?;
            // The file is missing where the kernel has no swap.
            fs::write(folder.join("memory.swap.max"), "0").ok();
            read(&own, "pids.max").map_or(Ok(()), |limit| fs::write(folder.join("pids.max"), limit))?;
            File::options().write(true).open(folder.join("cgroup.procs"))
        };
        let processes = configure().inspect_err(|_| drop(fs::remove_dir(&folder)))?;
        Ok(Self { folder, processes })
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        fs::remove_dir(&self.folder).ok();
    }
}

fn read(folder: &Path, file: &str) -> Option<String> {
    fs::read_to_string(folder.join(file)).ok()
}

/// The kernel refuses to remove one that has processes.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().to_string_lossy().starts_with(CGROUP_PREFIX) && age() > Some(ABANDONED_AFTER) {
            fs::remove_dir(entry.path()).ok();
        }
    }
}
