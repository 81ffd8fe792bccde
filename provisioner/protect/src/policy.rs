//! Where one sandbox's files are protected.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// What a sandbox can write, and what is protected there. The paths are absolute, and have no links unless it says so.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Policy {
    pub workspace: String,
    /// The user's folders that the sandbox can write.
    pub roots: Vec<PathBuf>,
    /// Those of them that it sees at their host paths.
    pub shown: Vec<PathBuf>,
    /// What the operator lets it change.
    pub unprotected: Vec<PathBuf>,
    /// What the operator makes read-only in it.
    pub read_only: Vec<PathBuf>,
    /// What it must not see. A guard keeps only those that exist.
    pub hidden: Vec<PathBuf>,
    /// Further files that the host runs. They may lie anywhere, and behind links.
    pub programs: Vec<PathBuf>,
    /// Files, likewise, that the sandbox may change and not delete.
    pub kept: Vec<PathBuf>,
    /// The system's and the user's own configuration of git, likewise.
    pub git_configs: Vec<PathBuf>,
    pub home: Option<PathBuf>,
    /// Where sandboxes have folders of their own, in which nothing is protected.
    pub state_dirs: Vec<PathBuf>,
}

impl Policy {
    /// The outermost root that holds `path`. The sandbox cannot change that root's ancestors.
    pub(crate) fn root_of(&self, path: &Path) -> Option<&Path> {
        self.roots.iter().filter(|root| path.starts_with(root)).min().map(PathBuf::as_path)
    }

    pub(crate) fn is_root(&self, folder: &Path) -> bool {
        self.roots.iter().any(|root| root == folder)
    }

    /// Whether this sandbox's guard is responsible for a protected file at `path`.
    pub(crate) fn covers(&self, path: &Path) -> bool {
        let mut exempt = self.unprotected.iter().chain(&self.hidden).chain(&self.state_dirs);
        self.root_of(path).is_some() && !exempt.any(|exempt| path.starts_with(exempt))
    }

    /// Whether a sandbox could build a repository at `path` that no guard looks at.
    pub(crate) fn is_unguarded(&self, path: &Path) -> bool {
        let system = ["/proc", "/dev"].into_iter().map(Path::new).filter(|_| self.root_of(path).is_none());
        system.chain(self.state_dirs.iter().map(PathBuf::as_path)).any(|folder| path.starts_with(folder))
    }

    /// Whether a sandbox can write `path` without any guard checking it.
    pub(crate) fn is_open(&self, path: &Path) -> bool {
        self.is_unguarded(path) || self.unprotected.iter().any(|lifted| path.starts_with(lifted))
    }

    /// What the journal need not look into.
    pub(crate) fn excluded(&self) -> Vec<PathBuf> {
        self.state_dirs.iter().chain(&self.hidden).cloned().collect()
    }
}
