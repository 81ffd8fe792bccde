//! One change to a file's metadata, made on the caller's behalf.

use std::ffi::CString;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, Timestamps, Uid, XattrFlags};
use rustix::io::{Errno, Result};

use super::{checked, path_to};

/// As a user or a group.
const UNCHANGED: u32 = u32::MAX;

pub enum Change {
    Mode(u32),
    Owner(u32, u32),
    Times(Timestamps),
    /// Access control lists are among these.
    SetXattr {
        name: CString,
        value: Vec<u8>,
        flags: u32,
    },
    RemoveXattr(CString),
    /// `file_setattr`, by its number.
    Attributes {
        call: libc::c_long,
        structure: Vec<u8>,
    },
    /// Each buffer comes with the offset in `argument` that must point to it.
    Ioctl {
        request: u32,
        argument: Vec<u8>,
        buffers: Vec<(usize, Vec<u8>)>,
    },
}

impl Change {
    pub fn apply(self, file: &OwnedFd) -> Result<()> {
        let path = path_to(file);
        match self {
            // Before Linux 6.6 some file systems would give the link a mode.
            Self::Mode(_) if kind_of(file)? == FileType::Symlink => Err(Errno::OPNOTSUPP),
            Self::Mode(mode) => fs::chmod(path, Mode::from_raw_mode(mode & 0o7777)),
            Self::Owner(user, group) => {
                let user = (user != UNCHANGED).then(|| Uid::from_raw(user));
                let group = (group != UNCHANGED).then(|| Gid::from_raw(group));
                fs::chownat(file, c"", user, group, AtFlags::EMPTY_PATH)
            }
            Self::Times(times) => fs::utimensat(CWD, path, &times, AtFlags::empty()),
            Self::SetXattr { name, value, flags } => {
                fs::setxattr(path, name, &value, XattrFlags::from_bits_retain(flags))
            }
            Self::RemoveXattr(name) => fs::removexattr(path, name),
            Self::Attributes { call, structure } => set_attributes(call, path, &structure),
            Self::Ioctl { request, argument, buffers } => control(&reopen(file)?, request, argument, &buffers),
        }
    }
}

fn kind_of(file: &OwnedFd) -> Result<FileType> {
    Ok(FileType::from_raw_mode(fs::fstat(file)?.st_mode))
}

/// To a device these requests could mean anything, and opening a FIFO would be seen at its other end.
fn reopen(file: &OwnedFd) -> Result<OwnedFd> {
    if !matches!(kind_of(file)?, FileType::RegularFile | FileType::Directory) {
        return Err(Errno::NOTTY);
    }
    let open = |access| fs::open(path_to(file), access | OFlags::NONBLOCK, Mode::empty());
    open(OFlags::RDONLY).or_else(|error| open(OFlags::WRONLY).map_err(|_| error))
}

#[allow(unsafe_code)]
fn set_attributes(call: libc::c_long, path: String, structure: &[u8]) -> Result<()> {
    let path = CString::new(path).map_err(|_| Errno::INVAL)?;
    // SAFETY: the kernel only reads the path, and the structure up to its length.
    let returned =
        unsafe { libc::syscall(call, libc::AT_FDCWD, path.as_ptr(), structure.as_ptr(), structure.len(), 0) };
    checked(returned).map(drop)
}

#[allow(unsafe_code)]
fn control(file: &OwnedFd, request: u32, mut argument: Vec<u8>, buffers: &[(usize, Vec<u8>)]) -> Result<()> {
    for (offset, buffer) in buffers {
        argument[*offset..][..8].copy_from_slice(&(buffer.as_ptr() as u64).to_ne_bytes());
    }
    // A FUSE file system reads or writes as many bytes as the request's number says, whatever the request is.
    argument.resize(argument.len().max((request >> 16 & 0x3fff) as usize), 0);
    // SAFETY: the argument is as long as the request needs, and its only pointers lead to `buffers`.
    checked(unsafe { libc::syscall(libc::SYS_ioctl, file.as_raw_fd(), request, argument.as_mut_ptr()) }).map(drop)
}
