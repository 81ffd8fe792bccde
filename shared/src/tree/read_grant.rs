//! Temporarily restores the owner's read permission where a command removed it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use rustix::fs::{Access, AtFlags, FileType, OFlags, accessat};

use super::Found;

/// Restores the original mode when dropped.
pub struct ReadGrant {
    handle: File,
    before: u32,
    during: u32,
}

impl ReadGrant {
    /// `None` if the entry is readable already or its mode cannot be changed. In that case the read reports the error.
    pub fn for_reading(found: &Found<'_>) -> Option<Self> {
        let (rights, access) = match found.kind() {
            FileType::Directory => (0o500, Access::READ_OK | Access::EXEC_OK),
            FileType::RegularFile => (0o400, Access::READ_OK),
            _ => return None,
        };
        // A mode is narrower on macOS.
        let mode: u32 = found.stat.st_mode as _;
        if mode & rights == rights || accessat(found.parent, found.name, access, AtFlags::empty()).is_ok() {
            return None;
        }
        let handle = open_without_rights(found, mode | rights).ok()?;
        // It may have been replaced by a symlink since the `stat`.
        handle.metadata().ok().filter(|now| now.mode() & !rights == mode & !rights)?;
        let grant = Self { handle, before: mode & 0o7777, during: mode & 0o7777 | rights };
        grant.set_mode(grant.during).ok().map(|()| grant)
    }

    fn set_mode(&self, mode: u32) -> io::Result<()> {
        // Linux refuses `fchmod` on an `O_PATH` descriptor, but allows `chmod` on its link in /proc.
        let link = format!("/proc/self/fd/{}", self.handle.as_raw_fd());
        let permissions = Permissions::from_mode(mode);
        self.handle.set_permissions(permissions.clone()).or_else(|_| fs::set_permissions(link, permissions))
    }
}

impl Drop for ReadGrant {
    fn drop(&mut self) {
        // A mode that a command has set meanwhile stays.
        if self.handle.metadata().is_ok_and(|now| now.mode() & 0o7777 == self.during) {
            self.set_mode(self.before).ok();
        }
    }
}

#[cfg(target_os = "linux")]
fn open_without_rights(found: &Found<'_>, _: u32) -> io::Result<File> {
    found.open(OFlags::PATH)
}

/// Without `O_PATH`, opening needs read permission, but `chmod` can refuse to follow a symlink.
#[cfg(not(target_os = "linux"))]
fn open_without_rights(found: &Found<'_>, mode: u32) -> io::Result<File> {
    let mode = rustix::fs::Mode::from_raw_mode(mode as _);
    rustix::fs::chmodat(found.parent, found.name, mode, AtFlags::SYMLINK_NOFOLLOW)?;
    found.open(OFlags::RDONLY)
}
