//! What a sandbox on this host may use: memory, processes, the size of a file, and devices.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use napbox_config::{BackendKind, ContainerConfig};
use rustix::process::{Resource, Rlimit, getrlimit, getuid, setrlimit};
use tokio::process::Command;

use super::allowance::watch_unless;
use super::cgroup::Cgroup;
use super::{Allowance, Limit, Processes};

/// The default limits nothing and adds no device.
#[derive(Clone, Default)]
pub struct Limits {
    /// To be kept until the sandbox's processes are gone.
    pub memory: Option<Arc<MemoryLimit>>,
    /// The workspace's `memory` and `pids`. To be kept likewise.
    pub whole: Option<Arc<Cgroup>>,
    pub file_size: Option<u64>,
    /// Character devices, and folders of them, which appear at their host paths.
    pub devices: Vec<PathBuf>,
}

impl Limits {
    /// Makes the cgroup that `allowance` counts on. If that fails, its limits become watched ones.
    pub fn of_a_workspace(allowance: &mut Allowance) -> Self {
        let for_kernel = |limit: Option<Limit>| limit.filter(|it| !it.is_watched()).map(|it| it.max);
        let memory = for_kernel(allowance.memory);
        let pids = for_kernel(allowance.pids).filter(|_| Cgroup::offers("pids")).map(|most| most as usize);
        let whole = (memory.is_some() || pids.is_some()).then(|| Cgroup::make(memory, pids)).transpose();
        let whole = whole.unwrap_or_else(|error| {
            tracing::warn!("cannot make a cgroup, so `memory` and `pids` are enforced by watching: {error}");
            watch_unless(false, &mut allowance.memory);
            watch_unless(false, &mut allowance.pids);
            None
        });
        Self { whole: whole.map(Arc::new), ..Self::default() }
    }

    pub(super) fn has_cgroup(&self) -> bool {
        self.whole.is_some() || self.memory.as_ref().is_some_and(|memory| memory.cgroup.is_some())
    }

    /// Applies the limits to `command` and all that it starts. If they cannot be set, it does not start.
    #[allow(unsafe_code)]
    pub(super) fn apply_to(&self, command: &mut Command) {
        let memory = self.memory.clone();
        let whole = self.whole.clone();
        let file_size = self.file_size;
        if memory.is_none() && whole.is_none() && file_size.is_none() {
            return;
        }
        let apply = move || {
            file_size.map_or(Ok(()), |bytes| lower(Resource::Fsize, bytes))?;
            whole.as_deref().map_or(Ok(()), Cgroup::enter)?;
            match memory.as_deref() {
                Some(MemoryLimit { cgroup: Some(cgroup), .. }) => cgroup.enter(),
                // Unlike a limit on the address space, this leaves out what runtimes only reserve.
                Some(MemoryLimit { bytes, .. }) => lower(Resource::Data, *bytes),
                None => Ok(()),
            }
        };
        // SAFETY: the closure makes system calls alone, and neither allocates nor locks.
        unsafe { command.pre_exec(apply) };
    }
}

/// For a sandbox on this host, given what its backend can do without a cgroup.
pub(super) fn allowance(wanted: &ContainerConfig, counts_processes: bool, sizes_temporary: bool) -> Allowance {
    let mut allowance = Allowance::new(wanted, wanted.defaults);
    watch_unless(allowance.memory.is_none() || Cgroup::offers("memory"), &mut allowance.memory);
    watch_unless(allowance.pids.is_none() || counts_processes || Cgroup::offers("pids"), &mut allowance.pids);
    watch_unless(sizes_temporary, &mut allowance.temporary);
    for limit in [&mut allowance.memory, &mut allowance.pids] {
        limit.take_if(|it| it.is_watched() && it.is_default && !Processes::can_be_listed());
    }
    allowance
}

/// Refuses a limit that neither the kernel nor watching could enforce.
pub(super) fn check(backend: BackendKind, wanted: &ContainerConfig, counts_processes: bool) -> Result<()> {
    for (setting, needs_cgroup) in
        [("memory", wanted.memory.is_some()), ("pids", wanted.pids.is_some() && !counts_processes)]
    {
        ensure!(
            !needs_cgroup || Processes::can_be_listed() || Cgroup::offers(setting),
            "the backend `{}` cannot honour `{setting}` here, since napbox may make no version 2 cgroup with that \
             controller, and the kernel lists no process's children; start it with `systemd-run --user --scope`, \
             remove that setting, or use docker",
            backend.name()
        );
    }
    Ok(())
}

/// Whether a limit on processes that is set in a new user namespace counts all of them and no others.
pub(super) fn namespace_counts_processes() -> bool {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let version: Vec<u32> = release.split(['.', '-']).take(2).filter_map(|part| part.parse().ok()).collect();
    // Root is exempt.
    !getuid().is_root() && version.as_slice() >= [5, 14].as_slice()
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
        let cgroup = Cgroup::make(Some(bytes), None)
            .inspect_err(|error| tracing::debug!("no cgroup for a sandbox: {error}"))
            .ok();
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
        self.cgroup.as_ref().is_some_and(Cgroup::has_killed)
    }
}
