//! What a sandbox is and is not kept from doing.

use indexmap::IndexMap;
use napbox_config::Network;
use serde::Serialize;

use super::{Allowance, Spec};

/// Every backend reports the same properties, under the same names.
#[derive(Default, Serialize)]
pub struct Enforcement {
    pub enforced: IndexMap<&'static str, bool>,
    /// For each property that is not enforced, what the sandbox can do as a result.
    pub not_enforced: Vec<String>,
}

impl Enforcement {
    /// For a property that is reported only where it is missing.
    pub fn add_gap(&mut self, name: &'static str, gap: impl Into<String>) {
        self.enforced.insert(name, false);
        self.not_enforced.push(gap.into());
    }

    /// Closes the gaps that `allowance` covers, and says which of its limits are only watched.
    pub fn with(mut self, allowance: &Allowance) -> Self {
        for (setting, _) in allowance.limits() {
            let property = if setting == "pids" { "processes" } else { setting };
            let mut gaps = self.enforced.iter_mut().filter(|(_, holds)| !**holds).enumerate();
            if let Some((index, (_, holds))) = gaps.find(|(_, (name, _))| **name == property) {
                *holds = true;
                self.not_enforced.remove(index);
            }
        }
        let watched = allowance.limits().filter(|(_, limit)| limit.is_watched());
        let watched = watched.map(|(setting, _)| format!("`{setting}`")).collect::<Vec<_>>().join(", ");
        if !watched.is_empty() {
            self.add_gap(
                "hard_limits",
                format!(
                    "It can pass {watched} for a moment, or with what napbox cannot measure: for want of a cgroup or a \
                     quota, napbox enforces that by watching."
                ),
            );
        }
        self
    }
}

/// The properties that hold. One that is left at its default is reported as a gap.
#[derive(Default)]
pub struct Properties {
    pub files: bool,
    pub file_metadata: bool,
    pub file_lookup: bool,
    pub truncation: bool,
    pub environment: bool,
    pub network: bool,
    pub unix_sockets: bool,
    pub signals: bool,
    pub process_list: bool,
    pub terminals: bool,
    pub shared_memory: bool,
    pub memory: bool,
    pub cpu: bool,
    pub processes: bool,
    /// Replaces the usual text where a vendor or cluster decides whether the network is closed.
    pub network_caveat: Option<&'static str>,
    /// Replaces the usual text where this host cannot supervise metadata changes.
    pub file_metadata_caveat: Option<&'static str>,
}

impl Properties {
    /// What holds for a sandbox in its own namespaces, given that the backend accepted the limits of `spec`.
    pub fn of_namespaces(spec: &Spec) -> Self {
        let limits = &spec.options.container;
        let has_own_network = spec.options.network == Network::None;
        Self {
            files: true,
            file_metadata: true,
            file_lookup: true,
            truncation: true,
            environment: true,
            network: has_own_network,
            unix_sockets: has_own_network,
            signals: true,
            process_list: true,
            terminals: true,
            shared_memory: true,
            memory: limits.memory.is_some(),
            cpu: limits.cpus.is_some(),
            processes: limits.pids.is_some(),
            network_caveat: None,
            file_metadata_caveat: None,
        }
    }
}

impl From<Properties> for Enforcement {
    fn from(holds: Properties) -> Self {
        #[rustfmt::skip]
        let properties = [
            ("files", holds.files, "It can read and write every file that you can."),
            ("file_metadata", holds.file_metadata, holds.file_metadata_caveat.unwrap_or("It can change the mode, owner, times and attributes of your outside files.")),
            ("file_lookup", holds.file_lookup, "It can stat outside paths whose names it knows, and read their link targets and extended attributes."),
            ("truncation", holds.truncation, "It can empty your files in read-only paths."),
            ("environment", holds.environment, "It can read the environment of your other processes."),
            ("network", holds.network, holds.network_caveat.unwrap_or("It can reach the network, and services on this host.")),
            ("unix_sockets", holds.unix_sockets, "It can connect to this host's abstract Unix sockets."),
            ("signals", holds.signals, "It can signal your other processes, and so kill its keeper and outlive napbox."),
            ("process_list", holds.process_list, "It can list this host's processes with their command lines, and lower the priority of yours."),
            ("terminals", holds.terminals, "It can read from and write to your other terminals in /dev/pts."),
            ("shared_memory", holds.shared_memory, "It can use your files in /dev/shm whose names it knows, and leave files there."),
            ("memory", holds.memory, "Its memory is not limited."),
            ("cpu", holds.cpu, "Its processor time is not limited."),
            ("processes", holds.processes, "Its number of processes is not limited."),
            ("disk", false, "It can fill the disk that holds its files."),
        ];
        Self {
            enforced: properties.iter().map(|(name, holds, _)| (*name, *holds)).collect(),
            not_enforced: properties.iter().filter(|(_, holds, _)| !holds).map(|(.., gap)| (*gap).into()).collect(),
        }
    }
}
