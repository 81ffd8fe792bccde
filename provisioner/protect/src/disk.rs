//! Reads and writes beneath a root that a sandbox may be changing at the same time. No link is ever followed.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use napbox_shared::disk::{HANDLE_ONLY, UNTRUSTED, open_file, open_folder};
use napbox_shared::random_token;
use rustix::fs::{self as at, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use crate::Content;

/// A larger file is not copied, so a change to it is set aside and cannot be undone.
pub const MAX_FILE_BYTES: u64 = 16 << 20;
/// Fixed, so that the next repair removes what a killed one left. Repairs never overlap.
pub const TEMPORARY_NAME: &str = ".napbox-repair";
/// The suffix of files that were set aside, so that no program picks them up.
pub const SET_ASIDE_ENDING: &str = ".napbox-held";

pub struct NameInFolder<'a> {
    folder: File,
    name: &'a OsStr,
}

/// `None` for a folder, or a path that cannot be reached.
pub fn read(root: &Path, path: &Path) -> Option<Content> {
    NameInFolder::at(root, path).ok()?.read()
}

pub fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|found| (found.dev(), found.ino()))
}

/// Opens `path` so that its inode number cannot be reused.
pub fn pin(path: &Path) -> io::Result<File> {
    Ok(at::open(path, HANDLE_ONLY | UNTRUSTED, Mode::empty())?.into())
}

impl<'a> NameInFolder<'a> {
    pub fn find(top: File, relative: &'a Path) -> io::Result<Self> {
        let mut names = relative.iter();
        let name = names.next_back().ok_or(Errno::ISDIR)?;
        Ok(Self { folder: names.try_fold(top, open_folder)?, name })
    }

    pub fn at(root: &Path, path: &'a Path) -> io::Result<Self> {
        Self::find(open_folder(at::CWD, root.as_os_str())?, path.strip_prefix(root).map_err(io::Error::other)?)
    }

    /// Recreates the missing or replaced folders above `path`, and makes them writable.
    pub fn for_writing(root: &Path, path: &'a Path) -> io::Result<Self> {
        let mut names = path.strip_prefix(root).map_err(io::Error::other)?.iter();
        let name = names.next_back().ok_or(Errno::ISDIR)?;
        let mut folder =
            NameInFolder { folder: open_folder(at::CWD, "/".as_ref())?, name: root.as_os_str() }.enter()?;
        for name in names {
            let step = NameInFolder { folder, name };
            match step.kind() {
                Some(FileType::Directory) => {}
                other => {
                    other.map(|_| step.set_aside()).transpose()?;
                    at::mkdirat(&step.folder, name, Mode::from_raw_mode(0o777))?;
                }
            }
            folder = step.enter()?;
        }
        Ok(Self { folder, name })
    }

    /// The sandbox may have removed the owner's permissions.
    fn enter(&self) -> io::Result<File> {
        self.grant(0o700);
        Ok(open_folder(&self.folder, self.name)?)
    }

    /// Adds read permission to an execute-only folder, since programs can still open its files by name.
    pub fn make_listable(&self) -> bool {
        self.stat().is_some_and(|found| found.st_mode & 0o500 == 0o100) && self.grant(0o400)
    }

    /// Adds permissions for the owner, and returns whether that changed anything.
    #[allow(unsafe_code)]
    fn grant(&self, rights: libc::mode_t) -> bool {
        let Some(found) = self.stat().filter(|found| found.st_mode & rights != rights) else { return false };
        let Ok(name) = CString::new(self.name.as_bytes()) else { return false };
        let mode = found.st_mode & 0o7777 | rights;
        // SAFETY: the name and the descriptor outlive the call. Only the C library can do this without following a link.
        unsafe { libc::fchmodat(self.folder.as_raw_fd(), name.as_ptr(), mode, libc::AT_SYMLINK_NOFOLLOW) == 0 }
    }

    fn stat(&self) -> Option<Stat> {
        at::statat(&self.folder, self.name, AtFlags::SYMLINK_NOFOLLOW).ok()
    }

    fn kind(&self) -> Option<FileType> {
        self.stat().map(|found| FileType::from_raw_mode(found.st_mode))
    }

    pub fn read(&self) -> Option<Content> {
        let found = self.stat()?;
        let content = match FileType::from_raw_mode(found.st_mode) {
            FileType::Directory => return None,
            FileType::Symlink => at::readlinkat(&self.folder, self.name, Vec::new())
                .map(|target| Content::Link(OsStr::from_bytes(target.as_bytes()).into()))
                .ok(),
            FileType::RegularFile if found.st_size as u64 <= MAX_FILE_BYTES => self.read_file().ok(),
            _ => None,
        };
        let stamp = || format!("{} {} {}.{}", found.st_ino, found.st_size, found.st_ctime, found.st_ctime_nsec);
        content.or_else(|| self.stat().map(|_| Content::Opaque(stamp())))
    }

    fn read_file(&self) -> io::Result<Content> {
        let file = open_file(&self.folder, self.name, OFlags::RDONLY)?;
        let found = file.metadata()?;
        let mut bytes = Vec::with_capacity(found.len().min(MAX_FILE_BYTES) as usize + 1);
        file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(Content::File { mode: found.mode() & 0o777, bytes })
    }

    /// Writes `content` atomically. For `None` or opaque content, removes what is here.
    pub fn replace(&self, content: Option<&Content>) -> io::Result<()> {
        let temporary = NameInFolder { folder: self.folder.try_clone()?, name: TEMPORARY_NAME.as_ref() };
        temporary.clear()?;
        let made = match content {
            Some(Content::File { mode, bytes }) => temporary.create(*mode, bytes).and_then(|file| file.sync_all()),
            Some(Content::Link(target)) => at::symlinkat(target, &self.folder, temporary.name).map_err(Into::into),
            Some(Content::Opaque(_)) | None => return self.clear(),
        };
        let placed = made.and_then(|()| {
            if self.kind() == Some(FileType::Directory) {
                self.clear()?;
            }
            Ok(at::renameat(&self.folder, temporary.name, &self.folder, self.name)?)
        });
        placed.inspect_err(|_| drop(temporary.clear()))
    }

    /// Fails if anything is here.
    pub fn create(&self, mode: u32, bytes: &[u8]) -> io::Result<File> {
        let mode = Mode::from_raw_mode(mode as _);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | UNTRUSTED;
        let mut file = File::from(at::openat(&self.folder, self.name, flags, mode)?);
        at::fchmod(&file, mode)?;
        file.write_all(bytes).map(|()| file)
    }

    /// Removes a file or an empty folder. A full one may be somebody's work, and is set aside.
    pub fn clear(&self) -> io::Result<()> {
        match self.kind() {
            None => Ok(()),
            Some(FileType::Directory) => {
                at::unlinkat(&self.folder, self.name, AtFlags::REMOVEDIR).or_else(|_| self.set_aside().map(drop))
            }
            Some(_) => Ok(at::unlinkat(&self.folder, self.name, AtFlags::empty())?),
        }
    }

    /// Returns the new name.
    pub fn set_aside(&self) -> io::Result<PathBuf> {
        self.set_aside_in(&self.folder)
    }

    /// Sets it aside at the top of `root`.
    pub fn move_up(&self, root: &Path) -> io::Result<PathBuf> {
        self.grant(0o700);
        Ok(root.join(self.set_aside_in(&open_folder(at::CWD, root.as_os_str())?)?))
    }

    fn set_aside_in(&self, folder: &File) -> io::Result<PathBuf> {
        let start = self.name.as_bytes().get(..100).unwrap_or(self.name.as_bytes());
        let mut name = OsStr::from_bytes(start).to_owned();
        name.push(format!(".{}{SET_ASIDE_ENDING}", &random_token()[..8]));
        at::renameat(&self.folder, self.name, folder, &name)?;
        Ok(name.into())
    }
}
