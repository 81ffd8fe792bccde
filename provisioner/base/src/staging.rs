//! Where files and folders are made before they are renamed into place, so that a failure or a kill leaves nothing.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use napbox_shared::disk::{if_present, lock};
use napbox_shared::random_token;
use rustix::fs::{Mode, OFlags, openat};

use crate::disk::create_private_dir;
use crate::remove_tree::{remove_if_present, remove_tree};

const PREFIX: &str = "scratch-";

/// A temporary folder, removed on drop. One left by a killed process is removed when a sibling is created.
pub struct Staging {
    path: PathBuf,
    _lock: Option<File>,
}

impl Staging {
    /// `parent` must be inaccessible to the sandbox, and on the same file system as the destination.
    pub fn new(parent: &Path) -> Result<Self> {
        create_private_dir(parent)?;
        sweep_staging(parent);
        let path = parent.join(format!("{PREFIX}{}", random_token()));
        let create = || {
            // Keeps a sweep from finding the folder before it is locked.
            let parent = File::open(parent)?;
            parent.lock_shared()?;
            fs::create_dir(&path)?;
            lock(&path)
        };
        let lock = create().with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self { path, _lock: Some(lock) })
    }

    /// For a caller that already holds a lock on `path`.
    pub fn at(path: PathBuf) -> Result<Self> {
        remove_if_present(&path)?;
        fs::create_dir(&path)?;
        Ok(Self { path, _lock: None })
    }

    /// A single file needs no folder: it has no name until it is linked or copied into place.
    pub fn file(parent: &Path) -> Result<File> {
        create_private_dir(parent)?;
        let file = Dir::open_ambient_dir(parent, ambient_authority()).and_then(|parent| nameless_file(&parent));
        // The fallback cannot be linked into place, so it will be copied.
        let file = file.or_else(|_| tempfile::tempfile_in(parent));
        file.with_context(|| format!("cannot write in {}", parent.display()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Atomically moves `path` into this folder, to be removed with it. `path` need not exist.
    pub fn discard(&self, path: &Path) -> io::Result<()> {
        if_present(fs::rename(path, self.path.join(random_token()))).map(drop)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if let Err(error) = remove_tree(&self.path) {
            tracing::warn!("cannot remove {}: {error}", self.path.display());
        }
    }
}

/// Removes the folders whose process has died.
pub fn sweep_staging(parent: &Path) {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())) {
        drop(adopt(parent, entry.path()));
    }
}

fn adopt(parent: &Path, path: PathBuf) -> Option<Staging> {
    let _no_creation = lock(parent).ok()?;
    let lock = File::open(&path).ok()?;
    // The owning process may have just removed the folder.
    (lock.try_lock().is_ok() && path.exists()).then(|| Staging { path, _lock: Some(lock) })
}

/// Opens an `O_TMPFILE`, which not every file system supports.
pub fn nameless_file(folder: &Dir) -> io::Result<File> {
    let flags = cfg_select! { target_os = "linux" => Some(OFlags::TMPFILE), _ => None::<OFlags> };
    let flags = flags.ok_or(io::ErrorKind::Unsupported)? | OFlags::RDWR | OFlags::CLOEXEC;
    Ok(openat(folder, ".", flags, Mode::from_raw_mode(0o666))?.into())
}
