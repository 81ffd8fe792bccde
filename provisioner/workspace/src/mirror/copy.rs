//! The host's side of the mirror. Everything here blocks.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use napbox_base::{WorkspaceFolders, remove_if_present};
use napbox_sandbox::Fetched;
use napbox_shared::atomic;
use napbox_shared::tree::Digest;
use napbox_store::Version;

use super::digests::digest_of;
use super::scope::Scope;
use crate::host_files::lock_out_changes;

/// A subfolder of the workspace's root, holding numbered batches of staged files that are not yet sent.
pub const OUTGOING: &str = "outgoing";

pub struct HostCopy {
    pub folders: WorkspaceFolders,
    pub scope: Scope,
}

impl HostCopy {
    /// Moves every staged file that is not mirrored into a new batch. Returns the unsent batches, oldest first.
    ///
    /// Afterwards no ancestor of a mirrored path is a symlink, even if an import had put one there.
    pub fn collect_staged(&self) -> Result<Vec<PathBuf>> {
        let WorkspaceFolders { root, workdir, home } = &self.folders;
        let mut batches = batches(&self.folders);
        let has_home = fs::read_dir(home).is_ok_and(|mut entries| entries.next().is_some());
        if !has_home && self.staged_in("".as_ref())?.is_empty() {
            return Ok(batches);
        }
        let _unchanging = lock_out_changes(root)?;
        let last = batches.last().and_then(|batch| batch.file_name()?.to_str()?.parse::<u64>().ok());
        let batch = root.join(OUTGOING).join(format!("{:020}", last.map_or(0, |number| number + 1)));
        atomic::create_dir_all(&batch)?;
        for path in self.staged_in("".as_ref())? {
            let destination = batch.join("workdir").join(&path);
            destination.parent().map(atomic::create_dir_all).transpose()?;
            atomic::rename(&workdir.join(path), &destination)?;
        }
        if has_home {
            atomic::rename(home, &batch.join("home"))?;
        }
        batches.push(batch);
        Ok(batches)
    }

    /// Replaces `path` with `new`, or removes it. Returns false if `path` no longer has the version `expected`.
    pub fn replace(&self, path: &str, expected: &Version, new: Option<&Fetched>) -> Result<bool> {
        let _unchanging = lock_out_changes(&self.folders.root)?;
        let place = self.folders.workdir.join(path);
        if version_of(digest_of(&place)?.as_ref()) != *expected {
            return Ok(false);
        }
        match new.filter(|new| new.path().symlink_metadata().is_ok()) {
            Some(new) => {
                place.parent().map(atomic::create_dir_all).transpose()?;
                atomic::sync_tree(&new.path())?;
                atomic::swap_in(&new.path(), &place, &new.staging().path().join("replaced"))?;
            }
            None => remove_if_present(&place)?,
        }
        Ok(true)
    }

    fn staged_in(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let mut staged = Vec::new();
        for entry in fs::read_dir(self.folders.workdir.join(folder)).into_iter().flatten() {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            let is_folder = entry.file_type()?.is_dir();
            if is_folder && self.scope.is_above_mirrored(&path) {
                staged.extend(self.staged_in(&path)?);
            } else if !self.scope.is_mirrored_top(&path, is_folder) {
                staged.push(path);
            }
        }
        Ok(staged)
    }
}

/// Removes `path` from the unsent batches. Returns whether any contained it.
pub fn unstage(folders: &WorkspaceFolders, path: &Path) -> bool {
    let open = |batch: PathBuf| Dir::open_ambient_dir(batch.join("workdir"), ambient_authority()).ok();
    let had_it = |workdir: &Dir| workdir.remove_file(path).or_else(|_| workdir.remove_dir_all(path)).is_ok();
    batches(folders).into_iter().filter_map(open).filter(had_it).count() > 0
}

pub fn has_unsent_batches(folders: &WorkspaceFolders) -> bool {
    !batches(folders).is_empty()
}

pub fn version_of(digest: Option<&Digest>) -> Version {
    digest.map_or(Version::Absent, |digest| Version::Digest(digest.sha256.clone()))
}

fn batches(folders: &WorkspaceFolders) -> Vec<PathBuf> {
    let entries = fs::read_dir(folders.root.join(OUTGOING)).into_iter().flatten().flatten();
    let mut batches: Vec<_> = entries.map(|entry| entry.path()).collect();
    batches.sort();
    batches
}
