//! Blocking file helpers that host and gateway share. Nothing that opens a name in a folder follows a link.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags, openat};
use rustix::io::Errno;

/// For an untrusted path: follow no symlink, block on no FIFO and take no controlling terminal.
pub const UNTRUSTED: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);
/// On Linux, a handle that only leads to a file needs no right to read it.
pub const HANDLE_ONLY: OFlags = cfg_select! { target_os = "linux" => OFlags::PATH, _ => OFlags::RDONLY };

/// A handle through which to reach the folder's entries.
pub fn open_folder(parent: impl AsFd, name: &OsStr) -> Result<File, Errno> {
    openat(parent, name, HANDLE_ONLY | OFlags::DIRECTORY | UNTRUSTED, Mode::empty()).map(File::from)
}

/// Fails for anything but a regular file.
pub fn open_file(parent: impl AsFd, name: &OsStr, access: OFlags) -> io::Result<File> {
    let irregular = || io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file");
    let file = match openat(parent, name, access | UNTRUSTED, Mode::from_raw_mode(0o666)) {
        Err(Errno::LOOP | Errno::NXIO) => return Err(irregular()),
        opened => File::from(opened?),
    };
    if file.metadata()?.is_file() { Ok(file) } else { Err(irregular()) }
}

/// Waits for an exclusive lock on a file or a folder that exists.
pub fn lock(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    file.lock().map(|()| file)
}

/// `None` where the file was not found.
pub fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) })
}
