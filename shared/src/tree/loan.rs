//! Lets the owner read what a command took the owner's rights from, for as long as that takes.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

use rustix::fs::{Access, AtFlags, FileType, OFlags, accessat};

use super::Found;

/// Rights that are taken back when this is dropped.
pub struct Loan {
    handle: File,
    before: u32,
    during: u32,
}

impl Loan {
    /// `None` if none is needed, or none is to be had. Reading then says what is wrong.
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
        // A link may have taken its name since.
        handle.metadata().ok().filter(|now| now.mode() & !rights == mode & !rights)?;
        let loan = Self { handle, before: mode & 0o7777, during: mode & 0o7777 | rights };
        loan.set_mode(loan.during).ok().map(|()| loan)
    }

    fn set_mode(&self, mode: u32) -> io::Result<()> {
        // Linux changes no mode through a descriptor that only names a file, but does through its link.
        let link = PathBuf::from(format!("/proc/self/fd/{}", self.handle.as_raw_fd()));
        let permissions = Permissions::from_mode(mode);
        self.handle.set_permissions(permissions.clone()).or_else(|_| fs::set_permissions(link, permissions))
    }
}

impl Drop for Loan {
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

/// Here a descriptor takes the right to read, and a mode can be changed without following a link.
#[cfg(not(target_os = "linux"))]
fn open_without_rights(found: &Found<'_>, mode: u32) -> io::Result<File> {
    let mode = rustix::fs::Mode::from_raw_mode(mode as _);
    rustix::fs::chmodat(found.parent, found.name, mode, AtFlags::SYMLINK_NOFOLLOW)?;
    found.open(OFlags::RDONLY)
}
