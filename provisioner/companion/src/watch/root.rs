//! The folders that a watcher's path meant when it was added. Another process may give that path another meaning.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Root {
    /// The project in which a relative path starts; `None` for the workdir.
    pub start: Option<String>,
    /// The source of each mount that it sees into.
    pub mounts: BTreeMap<String, String>,
}

impl Root {
    /// One of its folders that still exists, and that `other` lacks. This blocks.
    pub fn folder_missing_from(&self, other: &Self) -> Option<String> {
        let start = self.start.iter().filter(|_| self.start != other.start);
        let mounts = self.mounts.iter().filter(|(name, source)| other.mounts.get(*name) != Some(source));
        start.chain(mounts.map(|(_, source)| source)).find(|folder| Path::new(folder).exists()).cloned()
    }
}
