//! A `local` sandbox's `TMPDIR`, which ends with the sandbox or, after a crash, at the workspace's next wake.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use napbox_base::{create_private_dir, remove_tree};

pub struct TemporaryDir {
    path: PathBuf,
    /// A link to it. A socket's path has at most 107 bytes, and browsers make theirs in `TMPDIR`.
    short_path: Option<PathBuf>,
    /// Tells other processes on this workspace that the folder is in use.
    _lock: File,
}

impl TemporaryDir {
    /// Makes `parent/name`, and removes its siblings that no process holds.
    pub fn create(parent: &Path, name: &str) -> Result<Self> {
        create_private_dir(parent)?;
        let create = || -> io::Result<Self> {
            // Held so that no other process meets the new folder before it is locked.
            let siblings = File::open(parent)?;
            siblings.lock()?;
            for sibling in fs::read_dir(parent)?.flatten().map(|entry| entry.path()) {
                if File::open(&sibling).is_ok_and(|folder| folder.try_lock().is_ok()) {
                    remove(&sibling);
                }
            }
            let path = parent.join(name);
            fs::create_dir(&path)?;
            let lock = File::open(&path)?;
            lock.lock_shared()?;
            let short_path = Some(link_to(&path)).filter(|link| symlink(&path, link).is_ok());
            Ok(Self { path, short_path, _lock: lock })
        };
        create().with_context(|| format!("cannot make a temporary folder in {}", parent.display()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn short_path(&self) -> &Path {
        self.short_path.as_ref().unwrap_or(&self.path)
    }

    pub fn remove(self) {
        remove(&self.path);
    }
}

fn link_to(path: &Path) -> PathBuf {
    format!("/tmp/napbox-{}", path.file_name().unwrap_or_default().display()).into()
}

fn remove(path: &Path) {
    let link = link_to(path);
    if link.read_link().is_ok_and(|target| target == path) {
        fs::remove_file(link).ok();
    }
    if let Err(error) = remove_tree(path) {
        tracing::warn!("cannot remove {}: {error}", path.display());
    }
}
