//! Creates a mount point in the workdir, where an earlier sandbox may have left anything under that name.
//!
//! Each call acts on one name in the workdir itself and follows no symlink.

use std::fs;
use std::io;
use std::path::Path;

use anyhow::{Context, Result};

/// Leaves at `workdir/name` a folder to bind onto.
pub fn make_bindable(workdir: &Path, name: &str) -> Result<()> {
    let is_ready = |path: &Path| fs::symlink_metadata(path).is_ok_and(|found| found.is_dir());
    make(workdir, name, is_ready, |path| fs::create_dir(path))
}

/// Leaves at `workdir/name` a symlink to `source`.
pub fn make_link(workdir: &Path, name: &str, source: &Path) -> Result<()> {
    let is_ready = |path: &Path| fs::read_link(path).is_ok_and(|target| target == source);
    make(workdir, name, is_ready, |path| std::os::unix::fs::symlink(source, path))
}

fn make(
    workdir: &Path,
    name: &str,
    is_ready: impl Fn(&Path) -> bool,
    create: impl Fn(&Path) -> io::Result<()>,
) -> Result<()> {
    let path = workdir.join(name);
    if is_ready(&path) {
        return Ok(());
    }
    let made = clear(&path, name).and_then(|()| create(&path));
    // Another process on this workspace may have been quicker.
    made.or_else(|error| if is_ready(&path) { Ok(()) } else { Err(error) })
        .with_context(|| format!("cannot make the mount point {}", path.display()))
}

/// Removes a symlink, and moves anything else aside, since it may be someone's work.
fn clear(path: &Path, name: &str) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(_) => Ok(()),
        Ok(found) if found.is_symlink() => fs::remove_file(path),
        Ok(_) => {
            let aside = path.with_file_name(format!("{name}.displaced-{}", super::new_sandbox_id()));
            tracing::warn!("{} was in the way of a mount and is now {}", path.display(), aside.display());
            fs::rename(path, aside)
        }
    }
}
