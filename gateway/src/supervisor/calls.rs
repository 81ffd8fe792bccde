//! The system calls that change a file's metadata, and what their arguments ask for.

use std::ffi::CString;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, c_long};
use rustix::fs::{Timespec, Timestamps, UTIME_NOW};
use rustix::io::{Errno, Result};

use super::caller::Caller;
use super::change::Change;
use super::listener::Notification;
use super::lookup::{MAX_PATH_BYTES, PathAt};

// Newer calls have one number on all processors, and libc lacks some.
const FCHMODAT2: c_long = 452;
const SETXATTRAT: c_long = 463;
const REMOVEXATTRAT: c_long = 466;
const FILE_SETATTR: c_long = 469;
/// Up to this number, every call that changes metadata is in [`SUPERVISED`].
pub const NEWEST_KNOWN: c_long = FILE_SETATTR;

#[rustfmt::skip]
pub const SUPERVISED: &[c_long] = &[
    libc::SYS_fchmod, libc::SYS_fchmodat, FCHMODAT2, libc::SYS_fchown, libc::SYS_fchownat, libc::SYS_utimensat,
    libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr, SETXATTRAT, libc::SYS_removexattr,
    libc::SYS_lremovexattr, libc::SYS_fremovexattr, REMOVEXATTRAT, FILE_SETATTR,
    #[cfg(target_arch = "x86_64")] libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")] libc::SYS_chown,
    #[cfg(target_arch = "x86_64")] libc::SYS_lchown,
    #[cfg(target_arch = "x86_64")] libc::SYS_utime,
    #[cfg(target_arch = "x86_64")] libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")] libc::SYS_futimesat,
];

const SET_ENCRYPTION_POLICY: u32 = 0x800c_6613;
const ENABLE_VERITY: u32 = 0x4080_6685;
/// The requests that change a file which is only open for reading, each with the bytes that the kernel reads.
pub const ATTRIBUTE_IOCTLS: &[(u32, usize)] = &[
    (0x4008_6602, 4),  // FS_IOC_SETFLAGS
    (0x401c_5820, 28), // FS_IOC_FSSETXATTR
    (0x4008_7602, 4),  // FS_IOC_SETVERSION
    (0x4008_6604, 4),  // EXT4_IOC_SETVERSION
    (0x0000_6609, 0),  // EXT4_IOC_MIGRATE
    (0x4004_7211, 4),  // FAT_IOCTL_SET_ATTRIBUTES
    (0x4008_941a, 8),  // BTRFS_IOC_SUBVOL_SETFLAGS
    (0x4004_f50d, 4),  // F2FS_IOC_SET_PIN_FILE
    (SET_ENCRYPTION_POLICY, 24),
    (ENABLE_VERITY, 128),
];

const MAX_NAME_BYTES: usize = 256;
const MAX_VALUE_BYTES: u64 = 64 << 10;
const MAX_STRUCTURE_BYTES: u64 = 4096;

pub enum Target {
    /// A descriptor that is open for reading or writing.
    OpenFile(i32),
    /// Any descriptor, or `AT_FDCWD`.
    Descriptor(i32),
    Path(PathAt),
}

pub fn is_fchmod_or_fchown(call: &Notification) -> bool {
    matches!(call.number, libc::SYS_fchmod | libc::SYS_fchown)
}

/// Arguments that are narrower than a register are cut as the kernel cuts them.
pub fn decode(call: &Notification, caller: &Caller) -> Result<(Target, Change)> {
    let [a, b, c, d, e, f] = call.arguments;
    let read = Reader(caller);
    let open_file = Target::OpenFile(a as i32);
    let path = |flags| read.target(AT_FDCWD, a, flags);
    let path_at = |flags: u64| read.target(a as i32, b, flags as i32);
    let owner = |user: u64, group: u64| Change::Owner(user as u32, group as u32);
    Ok(match call.number {
        libc::SYS_fchmod => (open_file, Change::Mode(b as u32)),
        libc::SYS_fchmodat => (path_at(0)?, Change::Mode(c as u32)),
        FCHMODAT2 => (path_at(d)?, Change::Mode(c as u32)),
        libc::SYS_fchown => (open_file, owner(b, c)),
        libc::SYS_fchownat => (path_at(e)?, owner(c, d)),
        libc::SYS_utimensat => (read.target_of_times(a as i32, b, d as i32)?, read.times(c, 1)?),
        libc::SYS_setxattr => (path(0)?, read.xattr(b, c, d, e as u32)?),
        libc::SYS_lsetxattr => (path(AT_SYMLINK_NOFOLLOW)?, read.xattr(b, c, d, e as u32)?),
        libc::SYS_fsetxattr => (open_file, read.xattr(b, c, d, e as u32)?),
        SETXATTRAT => (read.target_of_attributes(a as i32, b, c as i32)?, read.xattr_arguments(d, e, f)?),
        libc::SYS_removexattr => (path(0)?, Change::RemoveXattr(read.name(b)?)),
        libc::SYS_lremovexattr => (path(AT_SYMLINK_NOFOLLOW)?, Change::RemoveXattr(read.name(b)?)),
        libc::SYS_fremovexattr => (open_file, Change::RemoveXattr(read.name(b)?)),
        REMOVEXATTRAT => (read.target_of_attributes(a as i32, b, c as i32)?, Change::RemoveXattr(read.name(d)?)),
        FILE_SETATTR => {
            let change = Change::Attributes { call: FILE_SETATTR, structure: read.structure(c, d)? };
            (read.target_of_attributes(a as i32, b, e as i32)?, change)
        }
        libc::SYS_ioctl => (open_file, read.ioctl(b as u32, c)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (path(0)?, Change::Mode(b as u32)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chown => (path(0)?, owner(b, c)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lchown => (path(AT_SYMLINK_NOFOLLOW)?, owner(b, c)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utime => (path(0)?, read.whole_seconds(b)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utimes => (path(0)?, read.times(b, 1000)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_futimesat => (read.target_of_times(a as i32, b, 0)?, read.times(c, 1000)?),
        _ => return Err(Errno::NOSYS),
    })
}

/// Copies arguments out of the caller's memory.
struct Reader<'a>(&'a Caller);

impl Reader<'_> {
    fn target(&self, folder: i32, address: u64, flags: i32) -> Result<Target> {
        if flags & !(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) != 0 {
            return Err(Errno::INVAL);
        }
        let path = self.0.text(address, MAX_PATH_BYTES, Errno::NAMETOOLONG)?.into_bytes();
        match (path.is_empty(), flags & AT_EMPTY_PATH != 0) {
            (true, true) => Ok(Target::Descriptor(folder)),
            (true, false) => Err(Errno::NOENT),
            (false, _) => Ok(Target::Path(PathAt { folder, path, follows: flags & AT_SYMLINK_NOFOLLOW == 0 })),
        }
    }

    fn target_of_times(&self, folder: i32, address: u64, flags: i32) -> Result<Target> {
        match (address == 0 && folder != AT_FDCWD, flags) {
            (true, 0) => Ok(Target::OpenFile(folder)),
            (true, _) => Err(Errno::INVAL),
            (false, _) => self.target(folder, address, flags),
        }
    }

    /// These calls also take a null path for an empty one.
    fn target_of_attributes(&self, folder: i32, address: u64, flags: i32) -> Result<Target> {
        let is_null = address == 0 && flags & !AT_SYMLINK_NOFOLLOW == AT_EMPTY_PATH;
        if is_null { Ok(Target::Descriptor(folder)) } else { self.target(folder, address, flags) }
    }

    /// Two times, each as seconds and a fraction that counts in `nanoseconds`.
    fn times(&self, address: u64, nanoseconds: i64) -> Result<Change> {
        let [accessed, first, modified, second] = match address {
            0 => return Ok(times([(0, UTIME_NOW); 2])),
            _ => self.words(address)?.map(u64::cast_signed),
        };
        let scaled = |fraction: i64| fraction.checked_mul(nanoseconds).ok_or(Errno::INVAL);
        Ok(times([(accessed, scaled(first)?), (modified, scaled(second)?)]))
    }

    #[cfg(target_arch = "x86_64")]
    fn whole_seconds(&self, address: u64) -> Result<Change> {
        match address {
            0 => self.times(0, 1),
            _ => Ok(times(self.words(address)?.map(|seconds| (seconds.cast_signed(), 0)))),
        }
    }

    fn name(&self, address: u64) -> Result<CString> {
        self.0.text(address, MAX_NAME_BYTES, Errno::RANGE)
    }

    fn xattr(&self, name: u64, value: u64, length: u64, flags: u32) -> Result<Change> {
        Ok(Change::SetXattr { name: self.name(name)?, value: self.value(value, length)?, flags })
    }

    fn xattr_arguments(&self, name: u64, address: u64, length: u64) -> Result<Change> {
        let structure = self.structure(address, length)?;
        let (known, rest) = structure.split_at_checked(16).ok_or(Errno::INVAL)?;
        if rest.iter().any(|byte| *byte != 0) {
            return Err(Errno::TOOBIG);
        }
        self.xattr(name, number(&known[..8]), number(&known[8..12]), number(&known[12..]) as u32)
    }

    fn ioctl(&self, request: u32, address: u64) -> Result<Change> {
        let (_, length) = ATTRIBUTE_IOCTLS.iter().find(|(known, _)| *known == request).ok_or(Errno::NOTTY)?;
        // The first version of a policy, which is numbered 0, is half as long.
        let is_short = request == SET_ENCRYPTION_POLICY && self.0.bytes(address, 1)? == [0];
        let argument = self.0.bytes(address, if is_short { length / 2 } else { *length })?;
        let mut buffers = Vec::new();
        if request == ENABLE_VERITY {
            // Where the lengths and addresses of its salt and its signature lie.
            for (length, pointer) in [(12, 16), (24, 32)] {
                let address = number(&argument[pointer..][..8]);
                let length = number(&argument[length..][..4]);
                buffers.push((pointer, self.value(address, length)?));
            }
        }
        Ok(Change::Ioctl { request, argument, buffers })
    }

    fn value(&self, address: u64, length: u64) -> Result<Vec<u8>> {
        if length > MAX_VALUE_BYTES { Err(Errno::TOOBIG) } else { self.0.bytes(address, length as usize) }
    }

    fn structure(&self, address: u64, length: u64) -> Result<Vec<u8>> {
        if length > MAX_STRUCTURE_BYTES { Err(Errno::TOOBIG) } else { self.0.bytes(address, length as usize) }
    }

    fn words<const COUNT: usize>(&self, address: u64) -> Result<[u64; COUNT]> {
        let bytes = self.0.bytes(address, COUNT * 8)?;
        Ok(std::array::from_fn(|index| number(&bytes[index * 8..][..8])))
    }
}

fn times(both: [(i64, i64); 2]) -> Change {
    let [last_access, last_modification] = both.map(|(tv_sec, tv_nsec)| Timespec { tv_sec, tv_nsec });
    Change::Times(Timestamps { last_access, last_modification })
}

/// Every processor that the filter admits is little-endian.
fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}
