//! Replaces a file atomically, under a lock that other sandboxes over the same folder respect.
//!
//! The lock is on the folder: that leaves no file behind, and stays valid when the file is replaced.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use napbox_shared::disk::if_present;
use napbox_shared::{MAX_LINKS, atomic};
use rustix::fs::{Access, AtFlags, CWD};

use crate::blocking::Stop;

const LOCK_TIMEOUT: Duration = Duration::from_secs(20);
/// A fixed name, so that the next change in the folder cleans up after a killed one.
const STAGING_NAME: &str = ".napbox-replacement";

/// A file that no other napbox changes while this lives. It need not exist.
pub struct Target<'a> {
    path: PathBuf,
    folder: PathBuf,
    existing: Option<Metadata>,
    /// Absent where the folder cannot be locked, as on some network file systems.
    lock: Option<File>,
    stop: &'a Stop,
}

impl<'a> Target<'a> {
    pub fn lock_making_folders(path: &Path, stop: &'a Stop) -> Result<Self> {
        if let Some(folder) = follow_links(path)?.parent().filter(|folder| !folder.exists()) {
            fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
        }
        Self::lock(path, stop)
    }

    pub fn lock(path: &Path, stop: &'a Stop) -> Result<Self> {
        if let Ok(metadata) = path.metadata() {
            super::ensure_regular(&metadata)?;
        }
        let path = follow_links(path)?;
        let folder = path.parent().context("it is a folder")?.to_owned();
        let lock = lock_folder(&folder, stop)?;
        let existing = if_present(path.metadata())?;
        if existing.is_some() {
            // A rename would bypass the file's own permissions.
            rustix::fs::access(&path, Access::WRITE_OK).context("it is read-only")?;
        }
        Ok(Self { path, folder, existing, lock, stop })
    }

    /// Whether it existed when it was locked.
    pub fn exists(&self) -> bool {
        self.existing.is_some()
    }

    /// The other names of the file that is replaced, which keep the old content.
    pub fn other_hard_links(&self) -> u64 {
        self.existing.as_ref().map_or(0, |file| file.nlink().saturating_sub(1))
    }

    pub fn open(&self) -> io::Result<File> {
        super::open(&self.path)
    }

    pub fn replace(&self, content: &[u8]) -> Result<()> {
        let staging = self.folder.join(match self.lock {
            Some(_) => STAGING_NAME.into(),
            None => format!("{STAGING_NAME}-{}", SystemTime::UNIX_EPOCH.elapsed()?.as_nanos()),
        });
        fs::remove_file(&staging).ok();
        let outcome = self.stage(content, &staging).map_err(Into::into).and_then(|()| {
            ensure!(self.is_unchanged(), "another program changed it meanwhile; try again");
            self.stop.check()?;
            Ok(atomic::rename(&staging, &self.path)?)
        });
        if outcome.is_err() {
            fs::remove_file(&staging).ok();
        }
        outcome
    }

    /// Where the file system allows, the new file has no name until it is complete.
    fn stage(&self, content: &[u8], staging: &Path) -> io::Result<()> {
        let mut options = File::options();
        options.write(true).mode(if self.exists() { 0o600 } else { 0o666 });
        let mode = self.existing.as_ref().map_or(0o666, |old| old.mode() & 0o777);
        if let Ok(unnamed) = options.clone().mode(mode).custom_flags(libc::O_TMPFILE).open(&self.folder) {
            self.fill(&unnamed, content)?;
            let handle = format!("/proc/self/fd/{}", unnamed.as_raw_fd());
            if rustix::fs::linkat(CWD, handle, CWD, staging, AtFlags::SYMLINK_FOLLOW).is_ok() {
                return Ok(());
            }
        }
        self.fill(&options.create_new(true).open(staging)?, content)
    }

    fn fill(&self, mut file: &File, content: &[u8]) -> io::Result<()> {
        file.write_all(content)?;
        if let Some(old) = &self.existing {
            // Only a privileged process may give a file away, but the group can often be kept.
            fchown(file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(file, None, Some(old.gid()))).ok();
            // Inside another napbox's `local` sandbox, this process may not change a mode at all.
            if file.metadata()?.mode() != old.mode() {
                file.set_permissions(old.permissions())?;
            }
        }
        file.sync_data()
    }

    /// Commands take no lock, so this is the guard against overwriting what one has just written.
    fn is_unchanged(&self) -> bool {
        let version = |file: &Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        self.path.metadata().ok().as_ref().map(version) == self.existing.as_ref().map(version)
    }
}

/// The path that `path` leads to, which need not exist.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(destination) = path.read_link() else { return Ok(path) };
        path.pop();
        path.push(destination);
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}

fn lock_folder(path: &Path, stop: &Stop) -> Result<Option<File>> {
    let Ok(folder) = super::open(path) else { return Ok(None) };
    let start = Instant::now();
    while start.elapsed() < LOCK_TIMEOUT {
        match folder.try_lock() {
            Ok(()) => return Ok(Some(folder)),
            Err(TryLockError::Error(_)) => return Ok(None),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
        }
        stop.check()?;
    }
    bail!("another program holds a lock on the folder {}; end it and try again", path.display())
}
