//! Where a workspace's files are on this host.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use napbox_shared::{WorkspaceId, atomic};

use crate::joined;

/// Relative to the state directory.
pub const WORKSPACES_FOLDER: &str = "workspaces";
/// The folder in the workdir that holds the skills.
pub const SKILLS_FOLDER: &str = "skills";
/// napbox's own folder in the workdir. No mount or upload may use this name.
pub const OWN_FOLDER: &str = ".napbox";

/// The sandbox can write only to `workdir` and `home`.
#[derive(Clone)]
pub struct WorkspaceFolders {
    pub root: PathBuf,
    pub workdir: PathBuf,
    pub home: PathBuf,
}

impl WorkspaceFolders {
    pub fn of(state_dir: &Path, id: &WorkspaceId) -> Self {
        Self::at(joined(state_dir, &[WORKSPACES_FOLDER, id.as_str()]))
    }

    /// A file or folder in the root, without the other paths.
    pub fn entry_of(state_dir: &Path, id: &WorkspaceId, name: &str) -> PathBuf {
        joined(state_dir, &[WORKSPACES_FOLDER, id.as_str(), name])
    }

    pub fn at(root: PathBuf) -> Self {
        Self { workdir: joined(&root, &["workdir"]), home: joined(&root, &["home"]), root }
    }

    /// Fsyncs the workspace's folders, which a wake creates without syncing. This blocks.
    pub fn sync(&self) -> Result<()> {
        let Some(state_dir) = self.root.ancestors().nth(2).filter(|_| self.root.exists()) else { return Ok(()) };
        let synced = atomic::sync_ancestors(state_dir, &self.workdir);
        synced.with_context(|| format!("cannot write {} to the disk", self.root.display()))
    }
}
