//! Walks a path one component at a time, so that the kernel never follows a symlink or blocks on a FIFO.

use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;

use anyhow::{Result, bail};
use cap_std::fs::{Dir, Metadata, Permissions, PermissionsExt};
use napbox_base::{ErrorKind, empty_folder};
use napbox_shared::{MAX_LINKS, atomic, disk};

use super::layout::WorkspacePath;
use super::{HostFiles, failure, unless_missing};

pub const READ: u32 = 0o400;
pub const WRITE: u32 = 0o200;
const ENTER: u32 = 0o100;

impl HostFiles {
    /// Resolves the symlinks in `located`. Its last components need not exist.
    pub(super) fn resolve(&self, located: &WorkspacePath) -> Result<WorkspacePath> {
        self.follow_links(located, 0)
    }

    /// Like [`resolve`](Self::resolve), but does not follow a symlink in the last component.
    pub(super) fn resolve_parent(&self, located: &WorkspacePath) -> Result<WorkspacePath> {
        self.follow_links(located, 1)
    }

    fn follow_links(&self, named: &WorkspacePath, kept_names: usize) -> Result<WorkspacePath> {
        let refusal = |cause| ErrorKind::Invalid.error(format!("the path {:?} {cause}", named.name()));
        let mut located = named.clone();
        for _ in 0..MAX_LINKS {
            let Some(path) = self.past_first_link(&located, kept_names)? else { return Ok(located) };
            let outside = || refusal("leads through a link out of the workspace; copy the file into the workdir");
            located = self.layout.locate(&path).ok_or_else(outside)?;
        }
        bail!(refusal("leads through links that form a loop"))
    }

    /// The path of `located` with its first symlink replaced by that link's target; `None` if it has no symlink.
    fn past_first_link(&self, located: &WorkspacePath, kept_names: usize) -> Result<Option<PathBuf>> {
        let Some(mut folder) = unless_missing(self.open_top(located))? else { return Ok(None) };
        let names: Vec<_> = located.inner.iter().collect();
        for (index, name) in names.iter().enumerate().take(names.len().saturating_sub(kept_names)) {
            if let Ok(next) = open_folder(&folder, name) {
                folder = next;
                continue;
            }
            let Ok(target) = folder.read_link_contents(name) else { break };
            let mut path = located.path.ancestors().nth(names.len() - index).unwrap_or(&located.path).join(target);
            path.extend(&names[index + 1..]);
            return Ok(Some(path));
        }
        Ok(None)
    }

    /// Opens the parent of a resolved `located`. Also returns the file name, which is `.` for an area's root.
    pub(super) fn open_parent<'a>(&self, located: &'a WorkspacePath, create: bool) -> Result<(Dir, &'a OsStr)> {
        let mut names = located.inner.iter();
        let last = names.next_back().unwrap_or(".".as_ref());
        let step = |folder: Dir, name| {
            if create && folder.symlink_metadata(name).is_err() {
                require(&folder.dir_metadata()?, WRITE)?;
            }
            let next = if create { make_folder(&folder, name) } else { open_folder(&folder, name) }?;
            require(&next.dir_metadata()?, ENTER).map(|()| next)
        };
        let folder = names.try_fold(self.open_top(located)?, step);
        Ok((folder.map_err(failure(if create { "write" } else { "reach" }, located))?, last))
    }
}

/// Holds napbox to the owner's permissions, as a command is held. The kernel would let root pass.
pub fn require(found: &Metadata, right: u32) -> io::Result<()> {
    if found.permissions().mode() & right == right { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

pub fn open_folder(parent: &Dir, name: &OsStr) -> io::Result<Dir> {
    Ok(Dir::from_std_file(disk::open_folder(parent, name)?))
}

/// Creates the folder if needed. Always fsyncs `parent`, since a command may have just created the folder.
pub fn make_folder(parent: &Dir, name: &OsStr) -> io::Result<Dir> {
    match parent.create_dir(name) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => atomic::sync_folder(parent).and_then(|()| open_folder(parent, name)),
    }
}

/// Restores the owner's permission bits `rights` on `name`, which a command may have removed.
pub fn restore_rights(folder: &Dir, name: &OsStr, rights: u32) -> io::Result<()> {
    let mode = folder.symlink_metadata(name)?.permissions().mode();
    if mode & rights == rights { Ok(()) } else { folder.set_permissions(name, Permissions::from_mode(mode | rights)) }
}

/// Removes `name`, whatever it is.
pub fn remove(parent: &Dir, name: &OsStr) -> io::Result<()> {
    if !parent.symlink_metadata(name)?.is_dir() {
        return parent.remove_file(name);
    }
    restore_rights(parent, name, 0o700)?;
    empty_folder(&open_folder(parent, name)?)?;
    parent.remove_dir(name)
}
