//! Atomic and durable file changes. Everything here blocks.
//!
//! The order is always the same: the content goes to disk, then it gets its name, then its folder goes to disk.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, RenameFlags, openat, renameat, renameat_with};
use rustix::io::Errno;
use scopeguard::ScopeGuard;

use crate::random_token;
use crate::tree::{Limits, open_parent, walk};

/// Past this many files and folders, syncing the whole file system is quicker than syncing each.
const MAX_INDIVIDUAL_SYNCS: u64 = 200;

/// Makes or replaces the file at `path`, for this user alone. A link there is replaced, not followed.
pub fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = Draft::beside(path)?;
    draft.file().write_all(content)?;
    draft.replace()
}

/// Creates `path` and its missing parents, for this user alone.
pub fn create_dir_all(path: &Path) -> io::Result<()> {
    if path.as_os_str().is_empty() || path.is_dir() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), create_dir_all)?;
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if !path.is_dir() => Err(error),
        // Another process may have created it and not synced it yet.
        _ => sync_parent(path),
    }
}

/// A temporary file that will replace a path. Only its owner can read it, and it is deleted if dropped.
pub struct Draft {
    file: File,
    temp: ScopeGuard<PathBuf, fn(PathBuf)>,
    path: PathBuf,
}

impl Draft {
    pub fn beside(path: &Path) -> io::Result<Self> {
        Self::within(parent_of(path), path)
    }

    /// An empty file in `folder`, which is on the file system of `path`.
    pub fn within(folder: &Path, path: &Path) -> io::Result<Self> {
        let temp = folder.join(format!(".napbox-{}", &random_token()[..16]));
        let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&temp)?;
        Ok(Self { file, temp: scopeguard::guard(temp, |temp| drop(fs::remove_file(temp))), path: path.into() })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Syncs it and renames it to its path.
    pub fn replace(self) -> io::Result<()> {
        self.file.sync_all()?;
        drop(self.file);
        rename(&self.temp, &self.path)
    }

    /// As [`replace`](Self::replace), without waiting for the disk: for a cache that is checked before each use.
    pub fn replace_unsynced(self) -> io::Result<()> {
        // A program cannot be run while it is open for writing.
        drop(self.file);
        fs::rename(&*self.temp, &self.path)
    }
}

/// Moves a file or a folder whose content is on disk.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    sync_parent(to)
}

/// As [`rename`], for a name in the folder `from` and one in the folder `to`.
pub fn rename_at(from: impl AsFd, old: impl AsRef<OsStr>, to: impl AsFd, new: impl AsRef<OsStr>) -> io::Result<()> {
    renameat(from, old.as_ref(), &to, new.as_ref())?;
    sync_folder(to)
}

/// Replaces `old`, of any type, with `new`. The old entry ends up at `new` or at `aside`.
pub fn swap_in(new: &Path, old: &Path, aside: &Path) -> io::Result<()> {
    swap(CWD, new, aside, CWD, old)?;
    sync_parent(old)
}

/// As [`swap_in`], where `new` and `aside` are names in the folder `from`, and `old` is one in the folder `to`.
pub fn swap_in_at(from: impl AsFd, new: &str, aside: &str, to: impl AsFd, old: &str) -> io::Result<()> {
    swap(from, new.as_ref(), aside.as_ref(), &to, old.as_ref())?;
    sync_folder(to)
}

fn swap(from: impl AsFd, new: &Path, aside: &Path, to: impl AsFd, old: &Path) -> io::Result<()> {
    if renameat_with(&from, new, &to, old, RenameFlags::EXCHANGE).is_err() {
        // There may be no `old`, and not every file system can swap.
        renameat(&to, old, &from, aside).ok();
        renameat(&from, new, &to, old)?;
    }
    Ok(())
}

/// Syncs a file, or a folder and all its contents. Nobody else may be changing it.
pub fn sync_tree(path: &Path) -> io::Result<()> {
    let (parent, name) = open_parent(path)?;
    let visit_each = |entries, visit: fn(&File) -> io::Result<()>| {
        walk(&parent, name, &mut Limits { entries, bytes: u64::MAX, depth: usize::MAX }, &mut |found| {
            if found.kind().is_file() || found.kind().is_dir() {
                visit(&found.open(OFlags::RDONLY)?)?;
            }
            Ok(true)
        })
    };
    match visit_each(MAX_INDIVIDUAL_SYNCS, start_writing) {
        Ok(()) => visit_each(u64::MAX, sync),
        // It is large, or has a mode that keeps its owner out.
        Err(_) => sync_file_system(parent_of(path)),
    }
}

/// Syncs the whole file system that has `folder`.
pub fn sync_file_system(folder: &Path) -> io::Result<()> {
    let Ok(folder) = File::open(folder) else { return sync_everything() };
    cfg_select! {
        target_os = "linux" => Ok(rustix::fs::syncfs(&folder)?),
        _ => sync_everything().and_then(|()| sync(&folder)),
    }
}

/// Starts write-back, so that all files share one commit of the file system's journal.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn start_writing(file: &File) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    // SAFETY: the descriptor is open, and no memory is passed. A failure shows in the sync that follows.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn start_writing(_: &File) -> io::Result<()> {
    Ok(())
}

/// Syncs the creation, renaming or removal of `path`.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    sync_folder_at(CWD, parent_of(path))
}

/// Syncs each directory entry between the folder `top` and `path`, whoever created it.
pub fn sync_ancestors(top: &Path, path: &Path) -> io::Result<()> {
    path.ancestors().take_while(|step| *step != top && step.starts_with(top)).try_for_each(sync_parent)
}

/// Syncs the entries of `folder`, which may be an `O_PATH` descriptor.
pub fn sync_folder(folder: impl AsFd) -> io::Result<()> {
    sync_folder_at(folder, ".".as_ref())
}

fn sync(file: &File) -> io::Result<()> {
    match file.sync_all() {
        // Some file systems cannot sync a folder.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        synced => synced,
    }
}

fn sync_folder_at(start: impl AsFd, path: &Path) -> io::Result<()> {
    match openat(start, path, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()) {
        Ok(folder) => sync(&folder.into()),
        // A folder that may be written and not listed gives no descriptor to sync.
        Err(Errno::ACCESS) => sync_everything(),
        Err(error) => Err(error.into()),
    }
}

fn sync_everything() -> io::Result<()> {
    rustix::fs::sync();
    Ok(())
}

fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
