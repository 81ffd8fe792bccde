//! File locks that coordinate the processes that use one workspace. A lock is released when its process exits.

#[cfg(target_os = "linux")]
mod signature;
/// Elsewhere a lock on a range would collide with `flock`.
#[cfg(not(target_os = "linux"))]
mod signature {
    pub fn add(_: &std::fs::File) {}
    pub fn remove(_: &std::fs::File) {}
    pub fn find_other(_: &std::fs::File) -> Option<u32> {
        None
    }
}

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::disk::create_private_dir;

/// Held shared by each process whose sandbox is awake, and exclusively for a change such as a reset.
pub const AWAKE: &str = "awake.lock";
/// Held, under a shared [`AWAKE`], by the process that runs the setup.
pub const SETUP: &str = "setup.lock";
/// Held by the one process whose sandbox has the files of a remote workspace.
pub const REMOTE: &str = "remote.lock";
/// The polling interval. A blocking `flock` could not be cancelled.
pub const RETRY: Duration = Duration::from_millis(10);
/// How long to wait for another process to release a lock.
pub const RELEASE_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Shared,
    Exclusive,
}

pub struct Lock {
    file: File,
    /// The workspace's folder, if this is [`AWAKE`] held exclusively.
    owned_root: Option<PathBuf>,
}

impl Lock {
    /// Creates the workspace's folder `root` if needed. `None` if a conflicting lock is held.
    pub fn try_take(root: &Path, name: &str, mode: Mode) -> Result<Option<Self>> {
        let path = root.join(name);
        loop {
            let created = create_private_dir(root);
            let file = match File::options().read(true).append(true).create(true).mode(0o600).open(&path) {
                // The exclusive holder has just removed the folder.
                Err(error) if error.kind() == io::ErrorKind::NotFound && created.is_ok() => continue,
                Err(error) => {
                    return created.and(Err(error).with_context(|| format!("cannot open {}", path.display())));
                }
                Ok(file) => file,
            };
            match if mode == Mode::Shared { file.try_lock_shared() } else { file.try_lock() } {
                Err(TryLockError::WouldBlock) => return Ok(None),
                locked => locked.with_context(|| format!("cannot lock {}", path.display()))?,
            }
            let inode = file.metadata()?.ino();
            if fs::metadata(&path).is_ok_and(|present| present.ino() == inode) {
                let owned_root = (name == AWAKE && mode == Mode::Exclusive).then(|| root.to_owned());
                if mode == Mode::Shared {
                    signature::add(&file);
                }
                return Ok(Some(Self { file, owned_root }));
            }
        }
    }

    pub async fn take(root: &Path, name: &str, mode: Mode) -> Result<Self> {
        loop {
            match Self::try_take(root, name, mode)? {
                Some(lock) => return Ok(lock),
                None => tokio::time::sleep(RETRY).await,
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A workspace without files has no folder.
        if let Some(root) = &self.owned_root
            && fs::read_dir(root).is_ok_and(|entries| entries.flatten().all(|entry| entry.file_name() == AWAKE))
        {
            fs::remove_file(root.join(AWAKE)).and_then(|()| fs::remove_dir(root)).ok();
        }
        // Closing is not enough: a child between fork and exec has a copy of the descriptor.
        signature::remove(&self.file);
        self.file.unlock().ok();
    }
}

/// Whether any process has the workspace in `root` awake. This creates nothing.
pub fn is_awake(root: &Path) -> bool {
    File::open(root.join(AWAKE)).is_ok_and(|file| {
        let is_shared = file.try_lock().is_err() && file.try_lock_shared().is_ok();
        file.unlock().ok();
        is_shared
    })
}

/// The pid of another process that has the workspace awake. Only Linux tells.
pub fn awake_elsewhere(root: &Path) -> Option<u32> {
    signature::find_other(&File::open(root.join(AWAKE)).ok()?)
}
