//! Changes to files that happen in one step and outlast a power cut. Everything here blocks.
//!
//! The order is always the same: the content goes to disk, then it gets its name, then its folder goes to disk.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, openat};
use rustix::io::Errno;

use crate::names::random_token;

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
        // Whoever was quicker may not have synced it yet.
        _ => sync_parent(path),
    }
}

/// A file on its way to a path. It is its owner's alone from the start, and is removed unless it gets there.
pub struct Draft {
    file: File,
    passing: PathBuf,
    path: PathBuf,
}

impl Draft {
    /// An empty file in the folder of `path`.
    pub fn beside(path: &Path) -> io::Result<Self> {
        let passing = parent_of(path).join(format!(".napbox-{}", &random_token()[..16]));
        let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&passing)?;
        Ok(Self { file, passing, path: path.into() })
    }

    /// For its content and its mode.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Puts it in the place of whatever file has its path.
    pub fn replace(self) -> io::Result<()> {
        self.file.sync_all()?;
        fs::rename(&self.passing, &self.path)?;
        sync_parent(&self.path)
    }

    /// As [`replace`](Self::replace), without waiting for the disk.
    pub fn replace_unsynced(self) -> io::Result<()> {
        fs::rename(&self.passing, &self.path)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        fs::remove_file(&self.passing).ok();
    }
}

/// Puts on disk that `path` was made, renamed or removed.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    sync_folder_at(CWD, parent_of(path))
}

fn sync_folder_at(start: impl AsFd, path: &Path) -> io::Result<()> {
    match openat(start, path, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()) {
        Ok(folder) => match File::from(folder).sync_all() {
            // Some file systems cannot sync a folder.
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
            synced => synced,
        },
        // A folder that may be written and not listed gives no descriptor to sync.
        Err(Errno::ACCESS) => {
            rustix::fs::sync();
            Ok(())
        }
        Err(error) => Err(error.into()),
    }
}

fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
