//! One project, and the locks that coordinate calls and processes on it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use napbox_base::locks::{Lock, Mode};

use crate::folder::symlink_refusal;
use crate::refusal::refuse;
use crate::{Folder, ProjectName, Workbench};

/// Long enough for a run that was just cancelled to end.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Project {
    pub workbench: Workbench,
    pub name: ProjectName,
    pub path: PathBuf,
    /// Its receipts and its installers' cache.
    pub records: PathBuf,
}

impl Workbench {
    /// The project, which must exist.
    pub fn project(&self, name: &ProjectName) -> Result<Project> {
        let project = self.project_named(name);
        project.open()?;
        Ok(project)
    }

    pub fn project_named(&self, name: &ProjectName) -> Project {
        let path = self.folder.join(name);
        let records = self.records.join("projects").join(name);
        Project { workbench: self.clone(), name: name.clone(), path, records }
    }
}

impl Project {
    pub fn open(&self) -> Result<Folder> {
        match self.path.symlink_metadata() {
            Ok(found) if found.is_dir() => Folder::open(&self.path),
            Ok(found) if found.is_symlink() => Err(symlink_refusal(self.name.as_ref())),
            _ => {
                refuse!(NotFound, "there is no project `{}`; see code_project_list, or code_project_create", self.name)
            }
        }
    }

    /// Held by each run.
    pub async fn lock_for_use(&self) -> Result<Lock> {
        self.lock("use", Mode::Shared).await
    }

    /// Held while dependencies are replaced or the project is removed. It comes before [`Self::lock_for_change`].
    pub async fn lock_out_runs(&self) -> Result<Lock> {
        let Ok(lock) = tokio::time::timeout(LOCK_TIMEOUT, self.lock("use", Mode::Exclusive)).await else {
            refuse!(Busy, "the project `{}` is running or installing; try again once that has ended", self.name);
        };
        lock
    }

    /// Held while the host changes its files, or must see them unchanged.
    pub async fn lock_for_change(&self) -> Result<Lock> {
        self.lock("change", Mode::Exclusive).await
    }

    pub async fn lock(&self, name: &str, mode: Mode) -> Result<Lock> {
        Lock::take(&self.records, &format!("{name}.lock"), mode).await
    }

    pub fn try_lock_alone(&self, name: &str) -> Result<Option<Lock>> {
        Lock::try_take(&self.records, &format!("{name}.lock"), Mode::Exclusive)
    }
}
