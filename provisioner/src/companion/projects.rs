//! The companion's way to the workbench's projects.

use std::io;
use std::path::Path;

use anyhow::{Result, anyhow};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata};
use serde::{Deserialize, Serialize};

use super::files::Entry;
use crate::{ErrorKind, Provisioner, Workspace, workbench};

/// Whose projects an agent meant. The workbench gives a stdio server the operator's, and an HTTP server's agents
/// their owners', so another process must be told which.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Projects {
    Operators,
    #[default]
    Owners,
}

impl Projects {
    pub fn of(workspace: &Workspace) -> Self {
        if workspace.provisioner().records_every_use() { Self::Owners } else { Self::Operators }
    }

    /// The same workspace as a process with these projects has it. Only for the workbench, which needs no sandbox.
    pub fn reach(self, workspace: &Workspace) -> Workspace {
        let config = || workspace.provisioner().config().clone();
        match self {
            _ if self == Self::of(workspace) => workspace.clone(),
            Self::Operators => Provisioner::for_one_client(config()).workspace(workspace.id().clone()),
            Self::Owners => Provisioner::new(config()).workspace(workspace.id().clone()),
        }
    }

    pub fn open(self, workspace: &Workspace, name: &str) -> Result<ProjectFolder> {
        let path = workbench::project_folder(&self.reach(workspace), name)?;
        Ok(ProjectFolder(Dir::open_ambient_dir(path, ambient_authority())?))
    }
}

/// A run can plant links in a project, so it is read beneath a directory handle.
pub struct ProjectFolder(Dir);

impl ProjectFolder {
    /// Up to `limit` of the files and folders at `path`. A file is its own only entry. This blocks.
    pub fn entries(&self, path: &Path, limit: usize) -> Result<Vec<Entry>> {
        let entry = |name: &std::ffi::OsStr, found: Metadata| {
            let (name, modified) = (name.to_str()?, found.modified().ok()?.into_std());
            (found.is_dir() || found.is_file()).then(|| Entry::new(name, found.is_dir(), found.len(), modified))
        };
        let list = || {
            let found = self.0.metadata(path)?;
            if !found.is_dir() {
                return Ok(Vec::from_iter(entry(path.file_name().unwrap_or_default(), found)));
            }
            let listed = self.0.read_dir(path)?.take(limit).collect::<io::Result<Vec<_>>>()?;
            Ok(listed.iter().filter_map(|listed| entry(&listed.file_name(), listed.metadata().ok()?)).collect())
        };
        list().map_err(|error: io::Error| {
            let kind = if error.kind() == io::ErrorKind::NotFound { ErrorKind::NotFound } else { ErrorKind::Invalid };
            anyhow!(kind.error(format!("cannot read {path:?} in the project: {error}")))
        })
    }
}
