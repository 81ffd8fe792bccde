//! Makes a mount's place in the workdir, where an earlier sandbox may have left anything under that name.
//!
//! Each call acts on one name in the workdir itself and follows no symlink.

use std::fs;
use std::io;
use std::path::Path;

use anyhow::{Context, Result};

/// Leaves at `workdir/name` a folder to bind onto.
pub fn make_bindable(workdir: &Path, name: &str) -> Result<()> {
    let suits = |place: &Path| fs::symlink_metadata(place).is_ok_and(|found| found.is_dir());
    make(workdir, name, suits, |place| fs::create_dir(place))
}

/// Leaves at `workdir/name` a symlink to `source`.
pub fn make_link(workdir: &Path, name: &str, source: &Path) -> Result<()> {
    let suits = |place: &Path| fs::read_link(place).is_ok_and(|target| target == source);
    make(workdir, name, suits, |place| std::os::unix::fs::symlink(source, place))
}

fn make(
    workdir: &Path,
    name: &str,
    suits: impl Fn(&Path) -> bool,
    create: impl Fn(&Path) -> io::Result<()>,
) -> Result<()> {
    let place = workdir.join(name);
    if suits(&place) {
        return Ok(());
    }
    let made = clear(&place, name).and_then(|()| create(&place));
    // Another process on this workspace may have been quicker.
    made.or_else(|error| if suits(&place) { Ok(()) } else { Err(error) })
        .with_context(|| format!("cannot make the mount point {}", place.display()))
}

/// Removes a symlink, and moves anything else aside, since it may be someone's work.
fn clear(place: &Path, name: &str) -> io::Result<()> {
    match fs::symlink_metadata(place) {
        Err(_) => Ok(()),
        Ok(found) if found.is_symlink() => fs::remove_file(place),
        Ok(_) => {
            let aside = place.with_file_name(format!("{name}.displaced-{}", super::new_sandbox_id()));
            tracing::warn!("{} was in the way of a mount and is now {}", place.display(), aside.display());
            fs::rename(place, aside)
        }
    }
}
