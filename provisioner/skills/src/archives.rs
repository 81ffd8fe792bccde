//! Archives among the operator's paths. Each is unpacked once, to `archives/<its path's digest>/<its content's>`.

use std::fs::{self, File};
use std::io::{BufReader, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use napbox_base::archive::{MAX_ARCHIVE_BYTES, unpack_skills};
use napbox_base::{Error, ErrorKind, Staging, create_private_dir};
use napbox_shared::file_cache::FileCache;
use napbox_shared::{atomic, hex, sha256_hex};

use crate::contents::digest;

/// Why an archive was refused, so that each request does not try it again.
static REFUSALS: FileCache<Option<String>> = FileCache::new(|reason| reason.as_ref().map_or(0, String::len));

/// The folder that holds the files of `archive`, which was opened at `path`.
pub fn unpacked(path: &Path, archive: &File, state_dir: &Path) -> Result<PathBuf> {
    let metadata = archive.metadata()?;
    ensure!(metadata.is_file(), "it is not a folder or a file; name a skill, a folder of skills or an archive");
    ensure!(metadata.len() <= MAX_ARCHIVE_BYTES, "it is over {} MiB; pack less", MAX_ARCHIVE_BYTES >> 20);
    let versions = state_dir.join("archives").join(sha256_hex(path.as_os_str().as_bytes()));
    let folder = versions.join(version(archive)?);
    let unpack_if_missing = || if folder.exists() { Ok(()) } else { unpack(archive, &versions, &folder, state_dir) };
    let refusal = REFUSALS.get(archive, |_| match unpack_if_missing().map_err(Error::from) {
        Ok(()) => Ok(None),
        // A full disk may be fixed.
        Err(error) if error.kind() == ErrorKind::Other => Err(std::io::Error::other(error)),
        Err(refusal) => Ok(Some(refusal.to_string())),
    })?;
    refusal.map_or_else(unpack_if_missing, |reason| Err(anyhow!(reason)))?;
    Ok(folder.canonicalize()?)
}

fn version(mut archive: &File) -> Result<String> {
    archive.rewind()?;
    Ok(hex(&digest(archive)?))
}

fn unpack(mut archive: &File, versions: &Path, folder: &Path, state_dir: &Path) -> Result<()> {
    let staging = Staging::new(state_dir)?;
    archive.rewind()?;
    let files = unpack_skills(&mut BufReader::new(archive), staging.path())?;
    ensure!(folder.ends_with(version(archive)?), "it changed while it was read; the next request reads it again");
    create_private_dir(versions)?;
    // The folder counts as complete once it has its name, so sync before renaming.
    atomic::sync_tree(&files)?;
    // Another process may have been quicker.
    atomic::rename(&files, folder).or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })?;
    for older in fs::read_dir(versions)?.flatten().map(|entry| entry.path()).filter(|version| version != folder) {
        staging.discard(&older)?;
    }
    Ok(())
}
