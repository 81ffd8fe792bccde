//! Paths of this host.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use napbox_shared::protocol::SYSTEM_PATH;

/// The absolute folders on this process's `PATH`.
pub fn host_path() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_else(|| SYSTEM_PATH.into());
    std::env::split_paths(&path).filter(|folder| folder.is_absolute()).collect()
}

pub fn path_text(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| format!("the path {} is not UTF-8; rename it", path.display()))
}

/// [`Path::join`] with one allocation, for the paths that each call looks at.
pub fn joined(folder: &Path, names: &[&str]) -> PathBuf {
    let length = names.iter().map(|name| name.len() + 1).sum::<usize>();
    let mut path = PathBuf::with_capacity(folder.as_os_str().len() + length);
    path.push(folder);
    path.extend(names);
    path
}
