//! Walks, digests and packs a file or a folder that somebody else may be changing. Everything here blocks.
//!
//! No link is followed and no pipe is opened, so the host can use it on what a sandbox wrote.

mod digest;
mod disk_usage;
mod pack;
mod read_grant;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat, openat, readlinkat, statat};

use crate::disk::UNTRUSTED;
pub use digest::{Digest, digest, digest_rereading, sha256_of};
pub use disk_usage::disk_usage;
pub use pack::Packer;
use read_grant::ReadGrant;

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Limits {
    /// Files, folders and links.
    pub entries: u64,
    /// In all its files.
    pub bytes: u64,
    /// The names in one path. A walk holds a descriptor open for each.
    pub depth: usize,
}

impl Limits {
    pub const OF_A_WORKSPACE: Self = Self { entries: 2_000_000, bytes: 32 << 30, depth: 200 };
}

pub struct Found<'a> {
    /// Relative to the root of the walk; empty for the root itself.
    pub path: &'a Path,
    pub stat: Stat,
    parent: &'a File,
    name: &'a OsStr,
}

impl Found<'_> {
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    /// In bytes; 0 for anything but a file.
    pub fn size(&self) -> u64 {
        if self.kind().is_file() { self.stat.st_size.unsigned_abs() } else { 0 }
    }

    pub(crate) fn open(&self, flags: OFlags) -> io::Result<File> {
        Ok(openat(self.parent, self.name, flags | UNTRUSTED, Mode::empty())?.into())
    }

    fn link_target(&self) -> io::Result<OsString> {
        Ok(OsString::from_vec(readlinkat(self.parent, self.name, [])?.into_bytes()))
    }
}

/// Says whether to enter the entry, if it is a folder.
pub type Visitor<'a> = dyn FnMut(&Found<'_>) -> io::Result<bool> + 'a;

/// Visits `name` in `parent` and everything beneath it, in name order. Entries that vanish meanwhile are skipped.
///
/// Fails with [`io::ErrorKind::QuotaExceeded`] before visiting the first entry that exceeds the limits.
pub fn walk(parent: &File, name: &OsStr, limits: &mut Limits, visit: &mut Visitor<'_>) -> io::Result<()> {
    step(parent, name, Path::new(""), limits, |_| None, visit)
}

/// As [`walk`], but temporarily changes the mode of entries that their owner cannot read.
fn walk_as_owner(parent: &File, name: &OsStr, limits: &mut Limits, visit: &mut Visitor<'_>) -> io::Result<()> {
    step(parent, name, Path::new(""), limits, ReadGrant::for_reading, visit)
}

fn step(
    parent: &File,
    name: &OsStr,
    path: &Path,
    remaining: &mut Limits,
    grant_access: fn(&Found<'_>) -> Option<ReadGrant>,
    visit: &mut Visitor<'_>,
) -> io::Result<()> {
    let mut enter = || {
        let found = Found { path, stat: statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?, parent, name };
        let left = remaining.entries.checked_sub(1).zip(remaining.bytes.checked_sub(found.size()));
        (remaining.entries, remaining.bytes) =
            left.filter(|_| path.iter().count() < remaining.depth).ok_or_else(limit_error)?;
        let grant = grant_access(&found);
        if !visit(&found)? || !found.kind().is_dir() {
            return Ok(None);
        }
        let folder = found.open(OFlags::DIRECTORY)?;
        Ok(Some((names_in(&folder, remaining.entries)?, folder, grant)))
    };
    match enter() {
        Ok(Some((names, folder, _grant))) => {
            names.iter().try_for_each(|name| step(&folder, name, &path.join(name), remaining, grant_access, visit))
        }
        Ok(None) => Ok(()),
        Err::<_, io::Error>(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if path.as_os_str().is_empty() => Err(error),
        Err(error) => Err(io::Error::new(error.kind(), format!("{}: {error}", path.display()))),
    }
}

/// The folder that holds `path`, and its name there. Links on the way to the folder are followed.
pub fn open_parent(path: &Path) -> io::Result<(File, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok((rustix::fs::open(parent, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?.into(), name))
}

/// The sorted names in `folder`. Fails if there are more than `most`.
pub fn names_in(folder: &File, most: u64) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(folder)? {
        let name = entry?.file_name().to_bytes().to_vec();
        if name != b"." && name != b".." {
            names.push(OsString::from_vec(name));
        }
        if names.len() as u64 > most {
            return Err(limit_error());
        }
    }
    names.sort_unstable();
    Ok(names)
}

fn limit_error() -> io::Error {
    io::Error::new(io::ErrorKind::QuotaExceeded, "there are too many files or bytes, or they lie too deep")
}
