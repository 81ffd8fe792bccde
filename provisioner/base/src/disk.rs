//! Blocking helpers for files that only this user can change.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result};
use napbox_shared::atomic;
use napbox_shared::disk::if_present;

pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    if_present(fs::read(path)).with_context(|| format!("cannot read {}", path.display()))
}

/// Writes a private file atomically and durably, creating any missing folders.
pub fn replace_file(path: &Path, content: &[u8]) -> Result<()> {
    atomic::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| atomic::write(path, content))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// The names of the subfolders that parse as `T`, sorted. Empty if `folder` is missing.
pub fn folder_names<T: FromStr + Ord>(folder: &Path) -> Vec<T> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let mut names: Vec<T> = folders.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    names.sort();
    names
}

/// Creates `path` and its missing parents with mode 0700, without an fsync.
pub fn create_private_dir(path: &Path) -> Result<()> {
    let advice = "name a folder that you can write with --state-dir";
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create {}; {advice}", path.display()))
}

/// A file system's bytes.
#[derive(Clone, Copy)]
pub struct Space {
    pub size: u64,
    pub used: u64,
    /// What a user other than root can still write.
    pub free: u64,
}

impl Space {
    /// That of the file system which holds `path`, or would. `None` for one that tells no size.
    pub fn around(path: &Path) -> Option<Self> {
        path.ancestors().find_map(Self::at).filter(|space| space.size > 0)
    }

    pub fn at(path: &Path) -> Option<Self> {
        let found = rustix::fs::statvfs(path).ok()?;
        let blocks = [found.f_blocks, found.f_blocks.saturating_sub(found.f_bfree), found.f_bavail];
        let [size, used, free] = blocks.map(|blocks| blocks.saturating_mul(found.f_frsize));
        Some(Self { size, used, free })
    }
}
