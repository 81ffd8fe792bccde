//! By what a backend finds a sandbox's files again, where it keeps them itself.

use anyhow::{Result, bail};
use napbox_shared::names::{random_token, sha256_hex};

#[derive(Clone, Default)]
pub struct Identity {
    /// Random, and stored before anything is made under it, so that no crash can leave something that nobody knows of.
    pub key: String,
    /// `None` for a trial, and for a sandbox that is kept ready.
    pub workspace: Option<String>,
    /// [`RemoteFiles::storage`](super::RemoteFiles::storage) as of the last start.
    pub storage: Option<String>,
}

impl Identity {
    pub fn new(workspace: Option<String>) -> Self {
        Self { key: random_token(), workspace, storage: None }
    }

    /// The form of `storage`: where the files lie, and what tells them from others there.
    pub(super) fn storage_at(place: &str, id: &str) -> String {
        format!("{place} {id}")
    }

    /// One place may have several addresses.
    pub fn is_same_storage(one: &str, other: &str) -> bool {
        one.rsplit(' ').next() == other.rsplit(' ').next()
    }

    /// For files that were not found at `place`. They are not lost if they lie elsewhere.
    pub(super) fn refuse_other_place(&self, place: &str) -> Result<()> {
        match self.storage.as_ref().and_then(|storage| storage.rsplit_once(' ')) {
            Some((stored, _)) if stored != place => bail!(
                "the workspace's files are on {stored}, and napbox is now set to use {place}; set it back, or use \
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
