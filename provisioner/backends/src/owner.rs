//! Labels what this process creates in an engine or a cluster, so that another can tell when it is abandoned.

use std::collections::BTreeMap;
use std::fs;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use napbox_base::since_epoch;
use napbox_sandbox::backend::Spec;
use napbox_sandbox::backend::identity::label_of;
use napbox_shared::{random_token, sha256_hex};

/// `<machine>.<process id>.<its start time>`. Only what has this label is ever swept.
pub const OWNER: &str = "napbox.owner";
/// The deadline of its start, in seconds since 1970.
const START_BY: &str = "napbox.start-by";
pub const KEY: &str = "napbox.key";
pub const WORKSPACE: &str = "napbox.workspace";
/// Two machines' clocks may differ by this much.
const CLOCK_SKEW: Duration = Duration::from_secs(120);

pub type Labels = BTreeMap<String, String>;

/// Identifies the boot and the PID namespace, within which process ids can be compared.
static MACHINE: LazyLock<String> = LazyLock::new(|| {
    let marks = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().zip(fs::read_link("/proc/self/ns/pid").ok());
    marks.map_or_else(random_token, |(boot, namespace)| sha256_hex(format!("{boot}{}", namespace.display())))[..16]
        .into()
});

/// For objects that outlive this process: the operator's labels, and those by which they are found again.
pub fn storage_labels(spec: &Spec) -> Labels {
    let mut labels = spec.options.container.labels.clone();
    labels.insert(KEY.into(), spec.identity.key.clone());
    labels.extend(spec.identity.workspace.as_deref().map(|workspace| (WORKSPACE.into(), label_of(workspace))));
    labels
}

/// For objects that must not outlive this process.
pub fn sandbox_labels(spec: &Spec) -> Labels {
    let process = std::process::id().to_string();
    let mut labels = storage_labels(spec);
    labels.insert(OWNER.into(), format!("{}.{process}.{}", *MACHINE, start_time(&process).unwrap_or_default()));
    labels.insert(START_BY.into(), since_epoch(SystemTime::now() + spec.options.timeout).as_secs().to_string());
    labels
}

/// Whether the owner is known to be dead, which only its own machine can know.
fn is_dead(owner: &str) -> bool {
    let [machine, process, started] = owner.split('.').collect::<Vec<_>>()[..] else { return false };
    let Some(id) = process.parse().ok().and_then(rustix::process::Pid::from_raw) else { return false };
    machine == *MACHINE
        // Another user's processes may be hidden in /proc.
        && rustix::process::test_kill_process(id) != Err(rustix::io::Errno::PERM)
        && start_time(process).as_deref() != Some(started)
}

/// Whether an object can be removed. A running one exits by itself if its owner on another machine is gone.
pub fn is_abandoned<'a>(label: impl Fn(&str) -> Option<&'a str>, has_started: bool) -> bool {
    let start_by = label(START_BY).and_then(|seconds| seconds.parse::<u64>().ok());
    let is_overdue = start_by.is_some_and(|time| time < since_epoch(SystemTime::now() - CLOCK_SKEW).as_secs());
    label(OWNER).is_some_and(|owner| is_dead(owner) || (!has_started && is_overdue))
}

/// Describes this process in messages.
pub fn description() -> String {
    format!("process {} on {}", std::process::id(), rustix::system::uname().nodename().to_string_lossy())
}

/// `None` for a process that has ended, even if nobody has waited for it yet.
fn start_time(process: &str) -> Option<String> {
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
    fields.nth(18).map(Into::into)
}
