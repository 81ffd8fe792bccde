//! Lists files in the workbench's projects.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata};
use napbox_base::ErrorKind;
use napbox_workspace::{Owner, Workspace};

use crate::files::FoundFile;

/// A run can plant links in a project, so it is read beneath a directory handle.
pub struct ProjectFolder {
    handle: Dir,
    path: PathBuf,
}

impl ProjectFolder {
    pub async fn open(workspace: &Workspace, owner: Owner, name: &str) -> Result<Self> {
        let path = napbox_workbench::project_folder(workspace, owner, name).await?;
        Ok(Self { handle: Dir::open_ambient_dir(&path, ambient_authority())?, path })
    }

    /// Where `path` leads, if that is in the project. It is for watching, and not for reading. This blocks.
    pub fn host_path(&self, path: &Path) -> Option<PathBuf> {
        Some(self.path.canonicalize().ok()?.join(self.handle.canonicalize(path).ok()?).components().collect())
    }

    /// Up to `limit` of the files and folders at `path`. For a file, just that file. This blocks.
    pub fn entries(&self, path: &Path, limit: usize) -> Result<Vec<FoundFile>> {
        let entry = |name: &std::ffi::OsStr, found: Metadata| {
            let name = name.to_str()?;
            let modified = found.modified().ok()?.into_std();
            (found.is_dir() || found.is_file()).then(|| FoundFile::new(name, found.is_dir(), found.len(), modified))
        };
        let list = || {
            let found = self.handle.metadata(path)?;
            if !found.is_dir() {
                return Ok(Vec::from_iter(entry(path.file_name().unwrap_or_default(), found)));
            }
            let listed = self.handle.read_dir(path)?.take(limit).collect::<io::Result<Vec<_>>>()?;
            Ok(listed.iter().filter_map(|listed| entry(&listed.file_name(), listed.metadata().ok()?)).collect())
        };
        list().map_err(|error: io::Error| {
            let kind = if error.kind() == io::ErrorKind::NotFound { ErrorKind::NotFound } else { ErrorKind::Invalid };
            anyhow!(kind.error(format!("cannot read {path:?} in the project: {error}")))
        })
    }
}
