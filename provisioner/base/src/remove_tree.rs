//! Removes a folder that a sandbox has filled.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use anyhow::Context;
use cap_std::ambient_authority;
use cap_std::fs::{Dir, Permissions, PermissionsExt as _};
use napbox_shared::random_token;

const OWNER_ONLY: u32 = 0o700;

/// Removes `path`, whatever its depth and its folders' modes, and follows no symlink out of it.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(OWNER_ONLY))?;
    empty_folder(&Dir::open_ambient_dir(path, ambient_authority())?)?;
    fs::remove_dir(path)
}

/// Removes whatever is at `path`. A symbolic link is removed, not followed.
pub fn remove_if_present(path: &Path) -> anyhow::Result<()> {
    let Ok(found) = path.symlink_metadata() else { return Ok(()) };
    let removed = if found.is_dir() { remove_tree(path) } else { fs::remove_file(path) };
    removed.with_context(|| format!("cannot remove {}", path.display()))
}

/// Like [`remove_tree`], but keeps `top` itself.
pub fn empty_folder(top: &Dir) -> io::Result<()> {
    let mut folders = vec![".".to_owned()];
    // Each folder is first moved to the top, so that neither a path nor the stack grows with the depth.
    while let Some(name) = folders.pop() {
        let folder = top.open_dir(&name)?;
        for entry in folder.entries()?.collect::<io::Result<Vec<_>>>()? {
            if entry.file_type()?.is_dir() {
                let moved = random_token();
                folder.set_permissions(entry.file_name(), Permissions::from_mode(OWNER_ONLY))?;
                match folder.rename(entry.file_name(), top, &moved) {
                    // The new name may need a block.
                    Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                        folder.remove_dir_all(entry.file_name())?;
                    }
                    renamed => renamed.map(|()| folders.push(moved))?,
                }
            } else {
                entry.remove_file()?;
            }
        }
        if name != "." {
            top.remove_dir(name)?;
        }
    }
    Ok(())
}
