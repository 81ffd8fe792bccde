//! What a sandbox is and is not kept from doing.

use indexmap::IndexMap;
use serde::Serialize;

/// Every backend answers for the same properties, under the same names.
#[derive(Default, Serialize)]
pub struct Enforcement {
    pub enforced: IndexMap<&'static str, bool>,
    /// What the sandbox can do for want of each property that is not enforced.
    pub not_enforced: Vec<&'static str>,
}

/// The properties that hold. One that is left at its default is reported as a gap.
#[derive(Default)]
pub struct Properties {
    pub files: bool,
    pub file_metadata: bool,
    pub truncation: bool,
    pub environment: bool,
    pub network: bool,
    pub unix_sockets: bool,
    pub signals: bool,
    pub process_list: bool,
    pub terminals: bool,
    pub shared_memory: bool,
}

impl From<Properties> for Enforcement {
    fn from(holds: Properties) -> Self {
        #[rustfmt::skip]
        let properties = [
            ("files", holds.files, "It can read and write every file that you can."),
            ("file_metadata", holds.file_metadata, "It can stat outside paths, and change the mode and times of your files there."),
            ("truncation", holds.truncation, "It can empty your files in read-only paths."),
            ("environment", holds.environment, "It can read the environment of your other processes."),
            ("network", holds.network, "It can reach the network, and services on this host's loopback."),
            ("unix_sockets", holds.unix_sockets, "It can connect to this host's abstract Unix sockets."),
            ("signals", holds.signals, "It can signal your other processes, and so kill its keeper and outlive napbox."),
            ("process_list", holds.process_list, "It can list this host's processes with their command lines, and lower the priority of yours."),
            ("terminals", holds.terminals, "It can read from and write to your other terminals in /dev/pts."),
            ("shared_memory", holds.shared_memory, "It can use your files in /dev/shm whose names it knows, and leave files there."),
            ("resource_limits", false, "Its memory, CPU, disk and number of processes are not limited."),
        ];
        Self {
            enforced: properties.iter().map(|(name, holds, _)| (*name, *holds)).collect(),
            not_enforced: properties.iter().filter(|(_, holds, _)| !holds).map(|(.., gap)| *gap).collect(),
        }
    }
}
