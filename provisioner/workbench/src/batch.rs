//! Writes several files into a project. All are staged and checked before the first is moved in.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use napbox_base::{Staging, blocking};
use napbox_shared::atomic;
use rustix::fs::{CWD, FileType};

use crate::folder::{kind, symlink_refusal};
use crate::refusal::refuse;
use crate::{Folder, InnerPath, Project, quota};

/// Methods that are not `async` block.
pub struct Batch {
    project: Project,
    staging: Staging,
    /// Each file's size in bytes.
    files: BTreeMap<InnerPath, u64>,
}

impl Batch {
    pub fn new(project: &Project) -> Result<Self> {
        let batch = Self { project: project.clone(), staging: project.workbench.staging()?, files: Default::default() };
        fs::create_dir(batch.tree())?;
        Ok(batch)
    }

    fn tree(&self) -> PathBuf {
        self.staging.path().join("tree")
    }

    /// The file to which the `size` bytes of `path` are to be written.
    pub fn add(&mut self, path: &InnerPath, size: u64) -> Result<File> {
        if self.files.insert(path.clone(), size).is_some() {
            refuse!(InvalidArgument, "the file `{path}` is given twice; keep one");
        }
        let target = self.tree().join(path);
        let made = fs::create_dir_all(target.parent().unwrap_or(&target)).and_then(|()| File::create(&target));
        made.with_context(|| format!("cannot write `{path}`; no name can be both a file and a folder"))
    }

    /// Makes the project of these files or, with `overwrite`, merges them into the one that exists.
    pub async fn create(self, overwrite: bool) -> Result<()> {
        let project = self.project.clone();
        let lock = project.workbench.lock().await?;
        if project.path.symlink_metadata().is_ok() {
            drop(lock);
            if !overwrite {
                refuse!(AlreadyExists, "the project `{}` exists; pass `overwrite` to merge into it", project.name);
            }
            return self.merge().await;
        }
        blocking(move || {
            let _lock = lock;
            let max = project.workbench.posture().max_projects;
            if project.workbench.project_names().len() >= max {
                refuse!(QuotaExceeded, "there are {max} projects, which is `workbench.max_projects`; remove one");
            }
            quota::check_size(&project, self.files.values().sum())?;
            // A project of this name that was deleted by hand may have left receipts.
            napbox_base::remove_if_present(&project.records)?;
            let placed = fs::create_dir_all(&project.workbench.folder)
                .and_then(|()| atomic::sync_tree(&self.tree()))
                .and_then(|()| atomic::rename(&self.tree(), &project.path));
            placed.with_context(|| format!("cannot create {}", project.path.display()))
        })
        .await
    }

    /// Each file is replaced atomically.
    pub async fn merge(self) -> Result<()> {
        let lock = self.project.lock_for_change().await?;
        blocking(move || {
            let _lock = lock;
            let folder = self.project.open()?;
            let replaced = self.files.keys().map(|path| self.prepare(&folder, path.as_ref())).sum::<Result<u64>>()?;
            let added: u64 = self.files.values().sum();
            // A project that is over its quota can still shrink.
            if added > replaced || replaced == 0 {
                let before = quota::bytes_before_adding(&folder, self.count_new_entries(&folder))?;
                quota::check_size(&self.project, before.saturating_add(added - replaced))?;
            }
            atomic::sync_tree(&self.tree())?;
            self.files.keys().try_for_each(|path| {
                let (parent, name) = folder.parent_of(path.as_ref(), true)?;
                atomic::rename_at(CWD, self.tree().join(path), parent, name)
                    .with_context(|| format!("cannot write `{path}`"))
            })
        })
        .await
    }

    /// The files, and the folders above them, that `folder` lacks.
    fn count_new_entries(&self, folder: &Folder) -> u64 {
        let paths: BTreeSet<_> = self.files.keys().flat_map(|path| Path::new(&**path).ancestors()).collect();
        paths.into_iter().filter(|path| matches!(folder.stat(path), Ok(None))).count() as u64
    }

    /// Copies the mode of the file that `path` replaces, and returns that file's size.
    fn prepare(&self, folder: &Folder, path: &Path) -> Result<u64> {
        let Some(stat) = folder.stat(path)? else { return Ok(0) };
        match kind(&stat) {
            FileType::RegularFile => {
                fs::set_permissions(self.tree().join(path), Permissions::from_mode((stat.st_mode & 0o777) as _))?;
                Ok(stat.st_size.unsigned_abs())
            }
            FileType::Symlink => Err(symlink_refusal(path)),
            _ => refuse!(InvalidArgument, "`{}` exists and is no file; remove it or name another", path.display()),
        }
    }
}
