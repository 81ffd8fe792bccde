//! What is known of one file, folder or link. These types are part of the history's stored format.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bstr::BString;
use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::prepared;

/// A SHA-256.
pub type Digest = [u8; 32];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Its type and permissions, as `stat` gives them.
    pub mode: u32,
    /// The user and the group, where they are to be restored.
    pub owner: Option<(u32, u32)>,
    pub size: u64,
    pub content: Content,
    pub stamp: Stamp,
    /// For a folder whose entries are stored only since they were asked for.
    pub is_rebuildable: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    Folder,
    File(Digest),
    Link(BString),
    Omitted(Omission),
}

/// Why a file's content, or what is in a folder, is not stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Omission {
    TooLarge,
    Rebuildable,
    NoRoom,
    NoTime,
    Unreadable,
    TooDeep,
    Special,
}

/// Tells, without reading a file, that it has not changed. The times are in nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub modified: i64,
    pub changed: i64,
    /// False if it was read so soon after a change that another one could have the same times.
    pub is_settled: bool,
}

impl Entry {
    // The types of `stat` differ between systems.
    #[allow(clippy::unnecessary_cast)]
    pub(super) fn of(stat: &Stat, content: Content) -> Self {
        let time = |seconds: i64, nanoseconds: i64| seconds.saturating_mul(1_000_000_000).saturating_add(nanoseconds);
        let changed = time(stat.st_ctime as i64, stat.st_ctime_nsec as i64);
        let tick = if stat.st_ctime_nsec == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
        let is_settled = time_of(changed).elapsed().is_ok_and(|age| age > tick);
        let modified = time(stat.st_mtime as i64, stat.st_mtime_nsec as i64);
        let is_file = FileType::from_raw_mode(stat.st_mode).is_file();
        Self {
            mode: stat.st_mode as u32,
            owner: Some((stat.st_uid, stat.st_gid)),
            size: if is_file { stat.st_size.unsigned_abs() } else { 0 },
            content,
            is_rebuildable: false,
            stamp: Stamp { inode: stat.st_ino as u64, modified, changed, is_settled },
        }
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode as _)
    }

    /// Whether it is napbox's own link to a [prepared environment](crate::prepared), given that it lies at `path`.
    pub fn is_prepared_link(&self, path: &[u8]) -> bool {
        let Content::Link(target) = &self.content else { return false };
        prepared::is_in_place(OsStr::from_bytes(path).as_ref(), OsStr::from_bytes(target).as_ref())
    }

    pub fn is_folder(&self) -> bool {
        self.kind().is_dir()
    }

    pub fn omission(&self) -> Option<Omission> {
        if let Content::Omitted(why) = self.content { Some(why) } else { None }
    }

    pub fn digest(&self) -> Option<&Digest> {
        if let Content::File(digest) = &self.content { Some(digest) } else { None }
    }

    pub fn stored_size(&self) -> u64 {
        self.digest().map_or(0, |_| self.size)
    }

    pub fn modified(&self) -> SystemTime {
        time_of(self.stamp.modified)
    }

    pub fn changed(&self) -> SystemTime {
        time_of(self.stamp.changed)
    }

    /// Whether both have the same mode and content, whatever their times.
    pub fn is_like(&self, other: &Self) -> bool {
        self.mode == other.mode
            && match (self.omission(), other.omission()) {
                (None, None) => self.content == other.content,
                (None, _) | (_, None) if self.is_folder() => true,
                _ => self.is_same_version(other),
            }
    }

    /// Whether both describe one file, with no write between them.
    pub fn is_same_version(&self, other: &Self) -> bool {
        (self.stamp.inode, self.size, self.stamp.modified) == (other.stamp.inode, other.size, other.stamp.modified)
    }
}

fn time_of(nanoseconds: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_nanos(nanoseconds.try_into().unwrap_or(0))
}

/// Returns the digest and the size of what it copied.
pub fn copy_and_digest(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<(Digest, u64)> {
    let mut output = Digesting::new(to);
    io::copy(from, &mut output)?;
    Ok(output.finish())
}

pub(super) struct Digesting<'a> {
    output: &'a mut dyn Write,
    hasher: Sha256,
    size: u64,
}

impl<'a> Digesting<'a> {
    pub fn new(output: &'a mut dyn Write) -> Self {
        Self { output, hasher: Sha256::new(), size: 0 }
    }

    pub fn finish(self) -> (Digest, u64) {
        (self.hasher.finalize().into(), self.size)
    }
}

impl Write for Digesting<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write_all(bytes)?;
        self.hasher.update(bytes);
        self.size += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
