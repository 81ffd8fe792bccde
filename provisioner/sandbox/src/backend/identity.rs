//! How a backend that stores a sandbox's files itself finds them again.

use anyhow::{Result, bail};
use napbox_shared::{random_token, sha256_hex};

#[derive(Clone, Default)]
pub struct Identity {
    /// Random, and stored before anything is created under it, so that a crash leaves nothing untracked.
    pub key: String,
    /// `None` for a trial run, and for a spare sandbox in the pool.
    pub workspace: Option<String>,
    /// [`RemoteFiles::storage`](super::RemoteFiles::storage) as of the last start.
    pub storage: Option<String>,
}

impl Identity {
    pub fn new(workspace: Option<String>) -> Self {
        Self { key: random_token(), workspace, storage: None }
    }

    /// The format of `storage`: where the files are, and their id there, which may end in `@` and a stamp of the wake.
    pub fn storage_at(location: &str, id: &str) -> String {
        format!("{location} {id}")
    }

    /// Compares only the ids, since one location may have several addresses.
    pub fn is_same_storage(one: &str, other: &str) -> bool {
        let [one, other] = [one, other].map(|storage| storage.rsplit(' ').next()?.split('@').next());
        one == other
    }

    pub fn wake_in(storage: &str) -> Option<&str> {
        Some(storage.rsplit(' ').next()?.split_once('@')?.1)
    }

    /// For files that were not found at `location`: fails if they are stored elsewhere, and so are not lost.
    pub fn refuse_other_location(&self, location: &str) -> Result<()> {
        match self.storage.as_ref().and_then(|storage| storage.rsplit_once(' ')) {
            Some((stored, _)) if stored != location => bail!(
                "the workspace's files are on {stored}, and napbox is now set to use {location}; set it back, or use \
                 another --workspace"
            ),
            _ => Ok(()),
        }
    }
}

/// Stands for a workspace in names and labels, whose rules are stricter than those of ids. It must never change.
pub fn label_of(workspace: &str) -> String {
    sha256_hex(workspace)[..32].into()
}
