//! Tells whether a tree has changed, without reading the files that have not.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};

use rustix::fs::{FileType, OFlags};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::{Found, Limits, walk};
use crate::file_cache::FileCache;
use crate::hex;

static CONTENTS: FileCache<[u8; 32]> = FileCache::new(|_| 0);

/// A hash of a tree's names, contents, links and execute bits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Digest {
    /// In hexadecimal.
    pub sha256: String,
    /// The size of its files.
    pub bytes: u64,
}

/// `None` if there is no `name` in `parent`.
pub fn digest(parent: &File, name: &OsStr, limits: Limits) -> io::Result<Option<Digest>> {
    digest_rereading(parent, name, limits, |_| false)
}

/// As [`digest`], but reads each file that `is_suspect` whatever its times, which a memory map may leave as they are.
pub fn digest_rereading(
    parent: &File,
    name: &OsStr,
    mut limits: Limits,
    mut is_suspect: impl FnMut(&Found<'_>) -> bool,
) -> io::Result<Option<Digest>> {
    let mut hasher = Sha256::new();
    let mut bytes = 0;
    let mut exists = false;
    walk(parent, name, &mut limits, &mut |found| {
        if found.kind().is_file() && is_suspect(found) {
            CONTENTS.forget(&found.stat);
        }
        let content =
            || CONTENTS.get_by_stat(&found.stat, || sha256_of(found.open(OFlags::RDONLY)?.take(found.size())));
        let (kind, content) = match found.kind() {
            FileType::Directory => (b'd', Vec::new()),
            FileType::Symlink => (b'l', found.link_target()?.into_encoded_bytes()),
            FileType::RegularFile if found.stat.st_mode & 0o100 == 0 => (b'f', content()?.into()),
            FileType::RegularFile => (b'x', content()?.into()),
            _ => return Ok(false),
        };
        hasher.update([found.path.as_os_str().as_encoded_bytes(), &[0, kind], &content, &[0]].concat());
        bytes += found.size();
        exists = true;
        Ok(true)
    })?;
    Ok(exists.then(|| Digest { sha256: hex(&hasher.finalize()), bytes }))
}

pub fn sha256_of(mut content: impl Read) -> io::Result<[u8; 32]> {
    let mut hasher = Sha256::new();
    let mut buffer = [0; 64 << 10];
    while let count @ 1.. = content.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
    }
    Ok(hasher.finalize().into())
}
