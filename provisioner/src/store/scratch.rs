//! Folders for work in progress, which are removed even if their process is killed.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use napbox_shared::names::random_token;

use super::{create_private_dir, remove_tree};

const PREFIX: &str = "scratch-";

/// Lies in the state directory, so that what is made in it can be renamed into place. It is locked while in use.
pub struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub fn new(state_dir: &Path) -> Result<Self> {
        create_private_dir(state_dir)?;
        sweep(state_dir);
        let path = state_dir.join(format!("{PREFIX}{}", random_token()));
        let create = || {
            // Keeps a sweep from finding the folder before it is locked.
            let parent = File::open(state_dir)?;
            parent.lock_shared()?;
            fs::create_dir(&path)?;
            let lock = File::open(&path)?;
            lock.lock().map(|()| lock)
        };
        let _lock = create().with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self { path, _lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Takes `path` from its place in one step, to be removed with the rest. It need not exist.
    pub fn discard(&self, path: &Path) -> io::Result<()> {
        fs::rename(path, self.path.join(random_token()))
            .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = remove_tree(&self.path) {
            tracing::warn!("cannot remove {}: {error}", self.path.display());
        }
    }
}

/// Removes the folders whose process has died.
pub(super) fn sweep(state_dir: &Path) {
    let entries = fs::read_dir(state_dir).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())) {
        drop(adopt(state_dir, entry.path()));
    }
}

fn adopt(state_dir: &Path, path: PathBuf) -> Option<Scratch> {
    let parent = File::open(state_dir).ok()?;
    parent.lock().ok()?;
    let _lock = File::open(&path).ok()?;
    // Its owner may have just removed it.
    (_lock.try_lock().is_ok() && path.exists()).then(|| Scratch { path, _lock })
}
