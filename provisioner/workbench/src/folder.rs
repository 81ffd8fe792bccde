//! A folder that untrusted code can write. Each path is opened name by name, and no symlink is followed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Error, Result};
use napbox_shared::disk::UNTRUSTED;
use napbox_shared::tree::{self, Limits, Visitor};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat, mkdirat, openat, statat};
use rustix::io::Errno;

use crate::names::MAX_DEPTH;
use crate::refusal::{Code, optional, refuse};

/// The most files and folders in a project.
pub const MAX_ENTRIES: u64 = 1_000_000;

/// Its methods block, and take relative paths of plain names.
pub struct Folder(pub File);

impl Folder {
    /// `path` itself must be out of untrusted code's reach.
    pub fn open(path: &Path) -> Result<Self> {
        File::open(path).map(Self).with_context(|| format!("cannot open {}", path.display()))
    }

    /// The folder that holds `path`, and its last name. With `make`, missing folders are made.
    pub fn parent_of<'a>(&self, path: &'a Path, make: bool) -> Result<(File, &'a OsStr)> {
        let mut folder = self.0.try_clone()?;
        for name in path.parent().into_iter().flatten() {
            if make {
                let made = mkdirat(&folder, name, Mode::from_raw_mode(0o777));
                made.or_else(
                    |cause| if cause == Errno::EXIST { Ok(()) } else { Err(explain(&folder, name, path, cause)) },
                )?;
            }
            folder = open_in(&folder, name, path, OFlags::DIRECTORY)?;
        }
        Ok((folder, path.file_name().unwrap_or(".".as_ref())))
    }

    /// What is at `path`, which may itself be a symlink.
    pub fn stat(&self, path: impl AsRef<Path>) -> Result<Option<Stat>> {
        let path = path.as_ref();
        let Some((parent, name)) = optional(self.parent_of(path, false))? else { return Ok(None) };
        optional(statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW).map_err(|cause| explain(&parent, name, path, cause)))
    }

    pub fn kind_of(&self, path: impl AsRef<Path>) -> Result<Option<FileType>> {
        Ok(self.stat(path)?.as_ref().map(kind))
    }

    pub fn has_folder(&self, path: impl AsRef<Path>) -> bool {
        matches!(self.kind_of(path), Ok(Some(FileType::Directory)))
    }

    pub fn folder(&self, path: impl AsRef<Path>) -> Result<Self> {
        let (parent, name) = self.parent_of(path.as_ref(), false)?;
        open_in(&parent, name, path.as_ref(), OFlags::DIRECTORY).map(Self)
    }

    pub fn file(&self, path: impl AsRef<Path>) -> Result<File> {
        let (parent, name) = self.parent_of(path.as_ref(), false)?;
        let file = open_in(&parent, name, path.as_ref(), OFlags::RDONLY)?;
        if !file.metadata()?.is_file() {
            refuse!(InvalidArgument, "`{}` is not a regular file; name one", path.as_ref().display());
        }
        Ok(file)
    }

    /// A whole file of at most `limit` bytes, if it exists.
    pub fn read(&self, path: impl AsRef<Path>, limit: u64) -> Result<Option<Vec<u8>>> {
        let Some(file) = optional(self.file(&path))? else { return Ok(None) };
        let mut content = Vec::new();
        if file.take(limit + 1).read_to_end(&mut content)? as u64 > limit {
            refuse!(InvalidArgument, "`{}` is over the limit of {limit} bytes; shorten it", path.as_ref().display());
        }
        Ok(Some(content))
    }

    pub fn link_target(&self, path: &Path) -> Result<std::path::PathBuf> {
        let (parent, name) = self.parent_of(path, false)?;
        let target = rustix::fs::readlinkat(parent, name, [])?;
        Ok(<OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(target.as_bytes()).into())
    }

    /// Visits everything beneath it, in name order.
    pub fn walk(&self, visit: &mut Visitor<'_>) -> io::Result<()> {
        self.walk_within(MAX_ENTRIES, visit)
    }

    /// Fails with [`io::ErrorKind::QuotaExceeded`] after `entries` entries.
    pub fn walk_within(&self, entries: u64, visit: &mut Visitor<'_>) -> io::Result<()> {
        // The walk counts this folder too.
        let mut limits = Limits { entries: entries + 1, bytes: u64::MAX, depth: MAX_DEPTH };
        tree::walk(&self.0, ".".as_ref(), &mut limits, &mut |found| {
            if found.path.as_os_str().is_empty() { Ok(true) } else { visit(found) }
        })
    }
}

pub fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub fn symlink_refusal(path: &Path) -> Error {
    Code::Symlink.error(format!(
        "`{}` is a symlink or leads through one, and those are never followed; name the real file, or delete the \
         link with code_project_remove and its `path`",
        path.display()
    ))
}

fn open_in(parent: &File, name: &OsStr, path: &Path, flags: OFlags) -> Result<File> {
    openat(parent, name, flags | UNTRUSTED, Mode::empty())
        .map(File::from)
        .map_err(|cause| explain(parent, name, path, cause))
}

fn explain(parent: &File, name: &OsStr, path: &Path, cause: Errno) -> Error {
    let is_link = || statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|stat| kind(&stat) == FileType::Symlink);
    let shown = path.display();
    match cause {
        Errno::NOENT => Code::NotFound.error(format!("there is no `{shown}`; code_project_list shows the files")),
        _ if is_link() => symlink_refusal(path),
        Errno::NOTDIR => Code::InvalidArgument.error(format!("in `{shown}`, `{}` is no folder", name.display())),
        _ => Error::new(cause).context(format!("cannot use `{shown}`")),
    }
}
