//! Tells whether an open file is the sandbox's own.
//!
//! It uses the path that the kernel reports for the descriptor. The sandbox can move files only among its own folders,
//! so nothing that it does afterwards changes the answer.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, Statx, StatxFlags};
use rustix::io::{Errno, Result};
use rustix::time::{ClockId, Timespec, clock_gettime};

use super::path_to;

pub struct OwnFiles {
    writable: Vec<Root>,
    shared_memory: Option<Root>,
    /// By the clock that stamps files.
    started: Timespec,
}

/// Held open, since a Landlock rule too stays with a folder that is renamed.
struct Root {
    file: OwnedFd,
    mount: u64,
}

impl OwnFiles {
    pub fn open(writable: &[&Path], shared_memory: Option<&Path>) -> anyhow::Result<Self> {
        let open = |path: &&Path| Root::open(path).with_context(|| format!("cannot open {}", path.display()));
        Ok(Self {
            writable: writable.iter().map(open).collect::<anyhow::Result<_>>()?,
            shared_memory: shared_memory.and_then(|path| Root::open(path).ok()),
            started: clock_gettime(ClockId::RealtimeCoarse),
        })
    }

    /// Fails with `NAMETOOLONG` if the file's path is too long for the kernel to report.
    pub fn includes(&self, file: &OwnedFd) -> Result<bool> {
        let path = path_of(file)?;
        let stat = stat_of(file)?;
        let is_at = |start: &str| path.as_os_str().as_bytes().starts_with(start.as_bytes());
        Ok(self.writable.iter().any(|root| root.holds(&path, &stat))
            || is_at("pipe:[")
            || is_at("socket:[")
            || (is_at("/memfd:") && stat.stx_nlink == 0)
            || self.is_own_shared_memory(&path, &stat))
    }

    /// As [`Self::includes`], but also for a file whose path is too long.
    pub fn includes_at_any_depth(&self, file: &OwnedFd) -> Result<bool> {
        match self.includes(file) {
            Err(Errno::NAMETOOLONG) => {}
            is_own => return is_own,
        }
        match kind_of(&stat_of(file)?) {
            FileType::Directory => {}
            // A file has no `..`, but Landlock lets only the sandbox's own be opened for writing.
            FileType::RegularFile => {
                return Ok(fs::open(path_to(file), OFlags::WRONLY | OFlags::NONBLOCK, Mode::empty()).is_ok());
            }
            _ => return Ok(false),
        }
        let above = |folder: &OwnedFd| fs::openat(folder, c"..", OFlags::PATH, Mode::empty());
        let mut folder = above(file)?;
        loop {
            match self.includes(&folder) {
                Err(Errno::NAMETOOLONG) => folder = above(&folder)?,
                is_own => return is_own,
            }
        }
    }

    /// The folder is shared with the user's other programs, and nothing but its age says who made a file.
    fn is_own_shared_memory(&self, path: &Path, stat: &Statx) -> bool {
        let born = Timespec { tv_sec: stat.stx_btime.tv_sec, tv_nsec: stat.stx_btime.tv_nsec.into() };
        let is_older = stat.stx_mask & StatxFlags::BTIME.bits() != 0 && born < self.started;
        let is_there = |root: &Root| {
            stat.stx_mnt_id == root.mount && path_of(&root.file).is_ok_and(|folder| path.parent() == Some(&folder))
        };
        kind_of(stat) == FileType::RegularFile && !is_older && self.shared_memory.as_ref().is_some_and(is_there)
    }
}

impl Root {
    fn open(path: &Path) -> Result<Self> {
        let file = fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { mount: stat_of(&file)?.stx_mnt_id, file })
    }

    fn holds(&self, path: &Path, stat: &Statx) -> bool {
        let Ok(root_path) = path_of(&self.file) else { return false };
        let Ok(inner) = path.strip_prefix(root_path) else { return false };
        // A file in a detached mount, which a user namespace lets anyone make, reports a misleading path.
        stat.stx_mnt_id == self.mount || self.stat_at(inner).is_ok_and(|found| identity(&found) == identity(stat))
    }

    fn stat_at(&self, inner: &Path) -> Result<Statx> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW;
        let scope = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        stat_of(&fs::openat2(&self.file, Path::new(".").join(inner), flags, Mode::empty(), scope)?)
    }
}

/// An unlinked file keeps its path, with " (deleted)" appended.
fn path_of(file: &OwnedFd) -> Result<PathBuf> {
    Ok(OsString::from_vec(fs::readlink(path_to(file), Vec::new())?.into_bytes()).into())
}

fn stat_of(file: &OwnedFd) -> Result<Statx> {
    let wanted = StatxFlags::TYPE | StatxFlags::INO | StatxFlags::NLINK | StatxFlags::BTIME | StatxFlags::MNT_ID;
    fs::statx(file, c"", AtFlags::EMPTY_PATH, wanted)
}

fn kind_of(stat: &Statx) -> FileType {
    FileType::from_raw_mode(stat.stx_mode.into())
}

fn identity(stat: &Statx) -> (u32, u32, u64) {
    (stat.stx_dev_major, stat.stx_dev_minor, stat.stx_ino)
}
