//! Files that have no name until they are whole, so that a failure or a kill leaves nothing.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata};
use napbox_shared::atomic;
use napbox_shared::names::sha256_hex;
use rustix::fs::{AtFlags, CWD, OFlags, Timespec, Timestamps, UTIME_NOW, futimens, linkat};

use super::mode_of_file;
use super::walk::open_file;
use crate::store::create_private_dir;

/// A file without a name, out of the sandbox's reach.
pub struct Spool(pub File);

impl Spool {
    pub(super) fn new(folder: &Path) -> Result<Self> {
        create_private_dir(folder)?;
        let file = Dir::open_ambient_dir(folder, ambient_authority()).and_then(|folder| nameless_file(&folder));
        // This one can never be linked, so it will be copied.
        let file = file.or_else(|_| tempfile::tempfile_in(folder));
        file.map(Self).with_context(|| format!("cannot write in {}", folder.display()))
    }
}

/// The right to put files of one kind into one workspace, which other processes respect too.
///
/// Only a rename replaces a file in one step, so a file has a passing name for an instant. That name is always the
/// same, and whoever comes next removes what a kill left under it.
pub struct Stage {
    private: Dir,
    passing_name: String,
    pub lock: File,
}

impl Stage {
    pub fn lock(private_dir: &Path, kind: &str) -> Result<Self> {
        let path = Self::lock_path(private_dir, kind);
        let stage = || {
            let lock = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
            lock.lock()?;
            // Workspaces share mounts, and not locks.
            let passing_name = format!(".napbox-{kind}-{}", &sha256_hex(path.as_os_str().as_encoded_bytes())[..16]);
            let private = Dir::open_ambient_dir(private_dir, ambient_authority())?;
            private.remove_file(&passing_name).ok();
            io::Result::Ok(Self { private, passing_name, lock })
        };
        stage().with_context(|| format!("cannot lock {}", path.display()))
    }

    pub fn lock_path(private_dir: &Path, kind: &str) -> PathBuf {
        private_dir.join(format!("{kind}.lock"))
    }

    /// Makes `spool` the file `name`. One that it replaces passes on its mode.
    pub fn install(&self, spool: &Spool, folder: &Dir, name: &OsStr) -> io::Result<Metadata> {
        let mode = mode_of_file(folder, name);
        let place = |file: &File, via: &Dir| {
            if let Some(mode) = mode {
                file.set_permissions(Permissions::from_mode(mode))?;
            }
            file.sync_all()?;
            atomic::rename_at(via, &self.passing_name, folder, name)?;
            // It is new from now, however long ago its last byte came.
            let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
            futimens(file, &Timestamps { last_access: now, last_modification: now }).ok();
            Metadata::from_file(file)
        };
        let discard = |via: &Dir| drop(via.remove_file(&self.passing_name));
        if link(&spool.0, &self.private, &self.passing_name).is_ok() {
            match place(&spool.0, &self.private).inspect_err(|_| discard(&self.private)) {
                Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {}
                outcome => return outcome,
            }
        }
        discard(folder);
        self.copy_into(folder, spool).and_then(|copy| place(&copy, folder)).inspect_err(|_| discard(folder))
    }

    /// A copy of `spool` under the passing name.
    fn copy_into(&self, folder: &Dir, spool: &Spool) -> io::Result<File> {
        let fill = |mut copy: File| {
            (&spool.0).rewind()?;
            io::copy(&mut &spool.0, &mut copy).map(|_| copy)
        };
        if let Ok(copy) = nameless_file(folder) {
            let copy = fill(copy)?;
            if link(&copy, folder, &self.passing_name).is_ok() {
                return Ok(copy);
            }
        }
        fill(open_file(folder, self.passing_name.as_ref(), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?)
    }
}

/// Keeps every process from delivering, uploading, deleting or offloading in a workspace, until the result is dropped.
pub fn lock_out_changes(private_dir: &Path) -> Result<Vec<Stage>> {
    ["skills", "uploads", "offloads"].iter().map(|kind| Stage::lock(private_dir, kind)).collect()
}

/// Not every file system has these.
#[cfg(target_os = "linux")]
fn nameless_file(folder: &Dir) -> io::Result<File> {
    use rustix::fs::{Mode, openat};
    Ok(openat(folder, ".", OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::from_raw_mode(0o666))?.into())
}

#[cfg(not(target_os = "linux"))]
fn nameless_file(_: &Dir) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

fn link(file: &File, folder: &Dir, name: &str) -> io::Result<()> {
    Ok(linkat(CWD, format!("/proc/self/fd/{}", file.as_raw_fd()), folder, name, AtFlags::SYMLINK_FOLLOW)?)
}
