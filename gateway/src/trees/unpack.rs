//! Installs a tree that the host sent.

use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use napbox_shared::protocol::trees::{Old, TOP};
use napbox_shared::tree::{Limits, open_parent, walk};
use napbox_shared::{atomic, random_token};

use super::extract::extract;

/// A fixed name, so that the next transfer cleans up after a killed one. The host sends one tree at a time.
const STAGING: &str = ".napbox-incoming";

pub fn unpack(input: &mut dyn Read, path: &Path, old: Old) -> io::Result<()> {
    // The folder above one that is merged into may be on another file system.
    let folder = if old == Old::Merged { path } else { path.parent().unwrap_or(path) };
    make_folder(folder)?;
    let staging = folder.join(STAGING);
    super::remove(&staging)?;
    let mut install = || {
        fs::create_dir(&staging)?;
        extract(input, &staging)?;
        // Only the end of the stream confirms that the host read the whole tree.
        io::copy(input, &mut io::sink())?;
        let top = staging.join(TOP);
        // The host drops its copy once this has answered.
        atomic::sync_tree(&top)?;
        match old {
            Old::Merged => merge_into(&top, path),
            Old::Displaced if path.symlink_metadata().is_ok() => {
                displace(path).and_then(|()| atomic::rename(&top, path))
            }
            _ => atomic::swap_in(&top, path, &staging.join("old")),
        }
    };
    let outcome = install();
    super::remove(&staging).ok();
    outcome
}

/// Restores the owner's permissions on the folders in `path`.
pub fn unlock(path: &Path) -> io::Result<()> {
    let (parent, name) = open_parent(path)?;
    walk(&parent, name, &mut Limits { entries: u64::MAX, bytes: u64::MAX, depth: 1000 }, &mut |found| {
        if found.kind().is_dir() && found.stat.st_mode & 0o700 != 0o700 {
            fs::set_permissions(path.join(found.path), Permissions::from_mode(found.stat.st_mode | 0o700))?;
        }
        Ok(true)
    })
}

fn merge_into(new: &Path, old: &Path) -> io::Result<()> {
    let is_folder = new.symlink_metadata()?.is_dir();
    if is_folder && old.is_dir() {
        make_folder(old)?;
        let entries = fs::read_dir(new)?.collect::<io::Result<Vec<_>>>()?;
        entries.iter().try_for_each(|entry| merge_into(&entry.path(), &old.join(entry.file_name())))?;
        return atomic::sync_folder(fs::File::open(old)?);
    }
    if old.symlink_metadata().is_ok_and(|found| found.is_dir() != is_folder) {
        displace(old)?;
    }
    fs::rename(new, old)
}

/// Ensures that `path` is a writable folder.
fn make_folder(path: &Path) -> io::Result<()> {
    match path.metadata() {
        Ok(found) if found.is_dir() => {
            let mode = found.permissions().mode();
            if mode & 0o700 != 0o700 {
                fs::set_permissions(path, Permissions::from_mode(mode | 0o700)).ok();
            }
            Ok(())
        }
        _ => {
            path.parent().map(make_folder).transpose()?;
            if path.symlink_metadata().is_ok() {
                displace(path)?;
            }
            fs::create_dir(path).and_then(|()| atomic::sync_parent(path))
        }
    }
}

/// Renames instead of deleting, since the file may be someone's work.
fn displace(path: &Path) -> io::Result<()> {
    let mut aside = path.as_os_str().to_owned();
    aside.push(format!(".displaced-{}", &random_token()[..12]));
    fs::rename(path, aside)
}
