//! Tells whether a tree has changed, without reading the files that have not.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{FileType, OFlags};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::{Found, Limits, walk};
use crate::names::hex;

/// The coarsest timestamp resolution of any file system. A file newer than this can change and keep its timestamp.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const MAX_REMEMBERED_FILES: usize = 100_000;

/// A hash of a tree's names, contents, links and execute bits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Digest {
    /// In hexadecimal.
    pub sha256: String,
    /// The size of its files.
    pub bytes: u64,
}

/// Caches each file's digest by its change time, which no command can set.
#[derive(Default)]
pub struct Digester(HashMap<[i128; 4], [u8; 32]>);

impl Digester {
    /// `None` if there is no `name` in `parent`.
    pub fn digest(&mut self, parent: &File, name: &OsStr, mut limits: Limits) -> io::Result<Option<Digest>> {
        let mut hasher = Sha256::new();
        let mut bytes = 0;
        let mut exists = false;
        walk(parent, name, &mut limits, &mut |found| {
            let (kind, content) = match found.kind() {
                FileType::Directory => (b'd', Vec::new()),
                FileType::Symlink => (b'l', found.link_target()?.into_encoded_bytes()),
                FileType::RegularFile if found.stat.st_mode & 0o100 == 0 => (b'f', self.content_of(found)?.into()),
                FileType::RegularFile => (b'x', self.content_of(found)?.into()),
                _ => return Ok(false),
            };
            hasher.update([found.path.as_os_str().as_encoded_bytes(), &[0, kind], &content, &[0]].concat());
            bytes += found.size();
            exists = true;
            Ok(true)
        })?;
        Ok(exists.then(|| Digest { sha256: hex(&hasher.finalize()), bytes }))
    }

    fn content_of(&mut self, found: &Found<'_>) -> io::Result<[u8; 32]> {
        let stat = &found.stat;
        let changed = i128::from(stat.st_ctime) * 1_000_000_000 + i128::from(stat.st_ctime_nsec);
        let key = [stat.st_dev.into(), stat.st_ino.into(), stat.st_size.into(), changed];
        if let Some(known) = self.0.get(&key) {
            return Ok(*known);
        }
        let settled = (SystemTime::now() - SETTLING_TIME).duration_since(UNIX_EPOCH).unwrap_or_default();
        let digest = sha256_of(found.open(OFlags::RDONLY)?.take(found.size()))?;
        if self.0.len() == MAX_REMEMBERED_FILES {
            self.0.clear();
        }
        if changed < settled.as_nanos().cast_signed() {
            self.0.insert(key, digest);
        }
        Ok(digest)
    }
}

pub fn sha256_of(mut content: impl Read) -> io::Result<[u8; 32]> {
    let mut hasher = Sha256::new();
    let mut buffer = [0; 64 << 10];
    while let count @ 1.. = content.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
    }
    Ok(hasher.finalize().into())
}
