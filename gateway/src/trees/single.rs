//! Reads and writes one file with a command's permissions.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use napbox_shared::atomic;
use rustix::fs::{Mode, OFlags};

/// `path` with its links followed, as far as it exists.
pub fn followed_in_part(path: &Path) -> PathBuf {
    let through =
        |start: &Path| Some(start.canonicalize().ok()?.iter().chain(path.strip_prefix(start).ok()?).collect());
    path.ancestors().find_map(through).unwrap_or_else(|| path.into())
}

pub fn load(path: &Path, max_bytes: u64, output: &mut dyn Write) -> io::Result<()> {
    let file = open_regular(path, OFlags::RDONLY)?;
    io::copy(&mut file.take(max_bytes), output).map(drop)
}

pub fn store(input: &mut dyn Read, path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    // A rename asks nothing of the file that it replaces.
    let old = path.symlink_metadata().ok().filter(|found| !found.is_symlink());
    old.as_ref().map(|_| open_regular(path, OFlags::WRONLY)).transpose()?;
    let mut builder = tempfile::Builder::new();
    let mut new = builder.prefix(".napbox-upload-").permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    io::copy(input, &mut new)?;
    if let Some(old) = old {
        new.as_file().set_permissions(Permissions::from_mode(old.permissions().mode() & 0o777))?;
    }
    new.as_file().sync_all()?;
    new.persist(path)?;
    atomic::sync_parent(path)
}

/// It never waits, as it would for a pipe.
fn open_regular(path: &Path, access: OFlags) -> io::Result<File> {
    let flags = access | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}
