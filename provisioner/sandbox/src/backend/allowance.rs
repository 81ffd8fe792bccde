//! How much a workspace's sandbox may use, and what holds it to that.

use napbox_config::{ContainerConfig, DefaultLimits};
use schemars::JsonSchema;
use serde::Serialize;

/// What enforces a [`Limit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Enforcer {
    /// A cgroup, a resource limit or a file system's size, which cannot be passed.
    Kernel,
    /// napbox measures, and acts once it has been passed.
    Watching,
}

/// One limit on a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Limit {
    /// In bytes or, for `pids`, in processes and threads.
    pub max: u64,
    /// What holds the sandbox to it.
    pub enforced_by: Enforcer,
    /// Whether it comes from the machine's size, since nobody has set it.
    pub is_default: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Allowance {
    pub memory: Option<Limit>,
    pub pids: Option<Limit>,
    pub temporary: Option<Limit>,
    pub disk: Option<Limit>,
}

impl Limit {
    pub fn is_watched(&self) -> bool {
        self.enforced_by == Enforcer::Watching
    }
}

impl Allowance {
    /// What is set, or else its default. The kernel is to enforce all but `disk`, for which it has nothing.
    pub fn new(set: &ContainerConfig, defaults: Option<DefaultLimits>) -> Self {
        let limit = |set: Option<u64>, default: Option<u64>, enforced_by| {
            set.or(default).map(|max| Limit { max, enforced_by, is_default: set.is_none() })
        };
        Self {
            memory: limit(set.memory, defaults.map(|it| it.memory), Enforcer::Kernel),
            pids: limit(set.pids.map(|most| most as u64), defaults.map(|it| it.pids), Enforcer::Kernel),
            temporary: limit(set.temporary, defaults.map(|it| it.temporary), Enforcer::Kernel),
            disk: limit(set.disk, defaults.map(|it| it.disk), Enforcer::Watching),
        }
    }

    /// By the names of their settings.
    pub fn limits(&self) -> impl Iterator<Item = (&'static str, Limit)> + use<> {
        let all = [("memory", self.memory), ("pids", self.pids), ("temporary", self.temporary), ("disk", self.disk)];
        all.into_iter().filter_map(|(name, limit)| Some((name, limit?)))
    }
}

pub(super) fn watch_unless(kernel_can: bool, limit: &mut Option<Limit>) {
    if let Some(limit) = limit.as_mut().filter(|_| !kernel_can) {
        limit.enforced_by = Enforcer::Watching;
    }
}
