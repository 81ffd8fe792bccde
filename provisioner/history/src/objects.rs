//! The objects: files that are named by the SHA-256 of their content.
//!
//! None is synced as it is written, so a crash can leave one cut short. Each use checks its size or its digest.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use napbox_shared::hex;
use napbox_shared::tracking::{ContentSink, ContentSource, Digest, Entry, Omission, copy_and_digest};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, statvfs, utimensat};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A larger object is written under another name first, since its own is not known until its end.
const MAX_BUFFERED_BYTES: u64 = 256 << 10;
const BLOCK_BYTES: u64 = 4096;
/// History leaves this much of the disk, or a twentieth, to the files themselves.
const RESERVE_BYTES: u64 = 256 << 20;

pub(crate) const NOW: Timestamps = {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    Timestamps { last_access: now, last_modification: now }
};

/// The default is that of the empty manifest, which is not stored.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ObjectId(pub Digest);

#[derive(Clone)]
pub struct Objects {
    pub(crate) folder: PathBuf,
}

/// Adds objects, and counts the room that they take.
pub struct Writer {
    objects: Objects,
    pub(crate) added_bytes: u64,
    /// What may still be written, as of the last look at the disk.
    room: u64,
    /// Once set, no more files are admitted.
    pub(crate) stop: Arc<AtomicBool>,
    pub(crate) files_seen: Arc<AtomicU64>,
}

impl Objects {
    pub(crate) fn path(&self, digest: &Digest) -> PathBuf {
        self.folder.join(hex(&digest[..1])).join(hex(&digest[1..]))
    }

    /// Whether the entry's content was stored, and is now missing or cut short.
    pub fn has_lost(&self, entry: &Entry) -> bool {
        entry.digest().is_some_and(|digest| !self.contains(digest, entry.size))
    }

    fn contains(&self, digest: &Digest, size: u64) -> bool {
        fs::metadata(self.path(digest)).is_ok_and(|object| object.len() == size)
    }

    pub fn open(&self, digest: &Digest) -> io::Result<File> {
        File::open(self.path(digest))
    }

    pub fn read(&self, ObjectId(digest): ObjectId) -> Result<Vec<u8>> {
        let path = self.path(&digest);
        let damaged = || format!("the history's {} is missing or damaged", path.display());
        let bytes = fs::read(&path).with_context(damaged)?;
        ensure!(digest_of(&bytes)? == digest, damaged());
        Ok(bytes)
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self, id: ObjectId) -> Result<T> {
        Ok(postcard::from_bytes(&self.read(id)?)?)
    }

    /// How much more history may write to its disk.
    pub(crate) fn room(&self) -> u64 {
        statvfs(&self.folder).map_or(0, |disk| {
            room_on_disk(disk.f_blocks.saturating_mul(disk.f_frsize), disk.f_bavail.saturating_mul(disk.f_frsize))
        })
    }
}

fn room_on_disk(total_bytes: u64, free_bytes: u64) -> u64 {
    free_bytes.saturating_sub(RESERVE_BYTES.min(total_bytes / 20))
}

impl ContentSource for Objects {
    fn copy(&mut self, digest: &Digest, size: u64, to: &mut dyn Write) -> io::Result<()> {
        let object = self.open(digest)?.take(size);
        io::copy(&mut io::BufReader::with_capacity(size.min(MAX_BUFFERED_BYTES) as usize, object), to).map(drop)
    }
}

impl Writer {
    pub(crate) fn new(objects: Objects) -> Self {
        Self { objects, added_bytes: 0, room: 0, stop: Arc::default(), files_seen: Arc::default() }
    }

    pub fn objects(&self) -> &Objects {
        &self.objects
    }

    pub fn put_bytes(&mut self, bytes: &[u8]) -> io::Result<ObjectId> {
        let digest = digest_of(bytes)?;
        let path = self.objects.path(&digest);
        let create = || File::options().write(true).create_new(true).mode(0o600).open(&path);
        match with_folder(&path, create) {
            Ok(mut object) => object.write_all(bytes).map(|()| self.count(bytes.len() as u64))?,
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            Err(_) if self.has(&digest, bytes.len() as u64) => {}
            Err(_) => _ = self.put_by_renaming(&mut &*bytes)?,
        }
        Ok(ObjectId(digest))
    }

    pub(crate) fn encode(&mut self, value: &impl Serialize) -> Result<ObjectId> {
        Ok(self.put_bytes(&postcard::to_allocvec(value)?)?)
    }

    fn put_by_renaming(&mut self, content: &mut dyn Read) -> io::Result<(Digest, u64)> {
        let mut draft = tempfile::NamedTempFile::new_in(&self.objects.folder)?;
        let mut content = io::BufReader::with_capacity(MAX_BUFFERED_BYTES as usize, content);
        let (digest, size) = copy_and_digest(&mut content, draft.as_file_mut())?;
        if !self.has(&digest, size) {
            let path = self.objects.path(&digest);
            with_folder(&path, || fs::rename(draft.path(), &path))?;
            self.count(size);
        }
        Ok((digest, size))
    }

    fn count(&mut self, size: u64) {
        self.added_bytes += size.next_multiple_of(BLOCK_BYTES);
        self.room = self.room.saturating_sub(size.next_multiple_of(BLOCK_BYTES));
    }
}

impl ContentSink for Writer {
    /// Also renews the object's time, which keeps a collection that is under way from removing it.
    fn has(&mut self, digest: &Digest, size: u64) -> bool {
        utimensat(CWD, self.objects.path(digest), &NOW, AtFlags::empty()).is_ok() && self.objects.contains(digest, size)
    }

    fn admits(&mut self, size: u64) -> Result<(), Omission> {
        if self.stop.load(Ordering::Relaxed) {
            return Err(Omission::NoTime);
        }
        self.files_seen.fetch_add(1, Ordering::Relaxed);
        if size >= self.room {
            self.room = self.objects.room();
        }
        if size < self.room { Ok(()) } else { Err(Omission::NoRoom) }
    }

    fn put(&mut self, content: &mut dyn Read) -> io::Result<(Digest, u64)> {
        let mut start = Vec::new();
        if content.take(MAX_BUFFERED_BYTES + 1).read_to_end(&mut start)? as u64 <= MAX_BUFFERED_BYTES {
            return self.put_bytes(&start).map(|ObjectId(digest)| (digest, start.len() as u64));
        }
        self.put_by_renaming(&mut start.chain(content))
    }
}

fn digest_of(mut bytes: &[u8]) -> io::Result<Digest> {
    copy_and_digest(&mut bytes, &mut io::sink()).map(|(digest, _)| digest)
}

/// Makes the folder of `path` if `work` needs it.
fn with_folder<T>(path: &Path, work: impl Fn() -> io::Result<T>) -> io::Result<T> {
    work().or_else(|error| match path.parent() {
        Some(folder) if error.kind() == ErrorKind::NotFound => fs::create_dir_all(folder).and_then(|()| work()),
        _ => Err(error),
    })
}

impl fmt::Display for ObjectId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex(&self.0))
    }
}

impl From<ObjectId> for String {
    fn from(id: ObjectId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for ObjectId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let byte = |index: usize| u8::from_str_radix(text.get(2 * index..2 * index + 2)?, 16).ok();
        let bytes: Option<Vec<_>> = (0..text.len().div_ceil(2)).map(byte).collect();
        bytes.and_then(|bytes| bytes.try_into().ok()).map(Self).ok_or("it is no SHA-256")
    }
}

#[cfg(test)]
mod tests {
    use super::room_on_disk;

    #[test]
    fn the_disks_last_256_mib_or_twentieth_are_left() {
        for (total, left) in [(1 << 40, 256 << 20), (20 << 20, 1 << 20)] {
            assert_eq!([room_on_disk(total, left + 1), room_on_disk(total, left)], [1, 0]);
        }
    }
}
