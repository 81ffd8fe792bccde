//! Writes out a tar that the host packed, one name at a time, so that a path may have any length.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{Mode, OFlags, mkdirat, openat, symlinkat};
use tar::{Archive, EntryType};

/// The folder `top` is empty. In the tar, what is in a folder directly follows that.
pub fn extract(input: &mut dyn Read, top: &Path) -> io::Result<()> {
    let top = File::open(top)?;
    // The current entry's ancestors. Each gets its mode last, since that mode may forbid writing.
    let mut folders: Vec<(File, Permissions)> = Vec::new();
    for entry in Archive::new(input).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let name = path.file_name().ok_or(io::ErrorKind::InvalidData)?;
        leave(&mut folders, path.iter().count() - 1)?;
        let parent = folders.last().map_or(&top, |(folder, _)| folder);
        let permissions = Permissions::from_mode(entry.header().mode()? & 0o777);
        match entry.header().entry_type() {
            EntryType::Directory => {
                mkdirat(parent, name, Mode::RWXU)?;
                folders.push((open(parent, name, OFlags::DIRECTORY)?, permissions));
            }
            EntryType::Symlink => symlinkat(&*entry.link_name_bytes().unwrap_or_default(), parent, name)?,
            _ => {
                let mut file = open(parent, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
                io::copy(&mut entry, &mut file)?;
                file.set_permissions(permissions)?;
                let modified = UNIX_EPOCH.checked_add(Duration::from_secs(entry.header().mtime()?));
                modified.map_or(Ok(()), |time| file.set_modified(time))?;
            }
        }
    }
    leave(&mut folders, 0)
}

fn leave(folders: &mut Vec<(File, Permissions)>, depth: usize) -> io::Result<()> {
    if depth > folders.len() {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "an entry came before its folder"));
    }
    folders.drain(depth..).try_for_each(|(folder, permissions)| folder.set_permissions(permissions))
}

fn open(parent: &File, name: &OsStr, flags: OFlags) -> io::Result<File> {
    Ok(openat(parent, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)?.into())
}
