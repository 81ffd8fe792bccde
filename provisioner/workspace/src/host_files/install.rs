//! Moves a staged file into place atomically, so that a failure or a kill leaves no partial file.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata};
use napbox_base::nameless_file;
use napbox_shared::disk::open_file;
use napbox_shared::{atomic, sha256_hex};
use rustix::fs::{AtFlags, CWD, OFlags, Timespec, Timestamps, UTIME_NOW, futimens, linkat};

use super::mode_of_file;

/// A cross-process lock for installing one kind of file into one workspace.
///
/// Only a rename replaces a file atomically, so the file briefly has a temporary name. That name is fixed, so the next
/// holder of the lock can remove a file that a killed process left behind.
pub struct InstallLock {
    private: Dir,
    temporary_name: String,
    pub file: File,
}

impl InstallLock {
    pub fn lock(private_dir: &Path, kind: &str) -> Result<Self> {
        let path = Self::lock_path(private_dir, kind);
        let lock = || {
            let file = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
            file.lock()?;
            // The name is unique per workspace, because workspaces can share a mount but do not share this lock.
            let temporary_name = format!(".napbox-{kind}-{}", &sha256_hex(path.as_os_str().as_encoded_bytes())[..16]);
            let private = Dir::open_ambient_dir(private_dir, ambient_authority())?;
            private.remove_file(&temporary_name).ok();
            io::Result::Ok(Self { private, temporary_name, file })
        };
        lock().with_context(|| format!("cannot lock {}", path.display()))
    }

    pub fn lock_path(private_dir: &Path, kind: &str) -> PathBuf {
        private_dir.join(format!("{kind}.lock"))
    }

    /// Installs `staged` as `name`, keeping the mode of any file that it replaces.
    pub fn install(&self, staged: &File, folder: &Dir, name: &OsStr) -> io::Result<Metadata> {
        let mode = mode_of_file(folder, name);
        let rename = |file: &File, via: &Dir| {
            if let Some(mode) = mode {
                file.set_permissions(Permissions::from_mode(mode))?;
            }
            file.sync_all()?;
            atomic::rename_at(via, &self.temporary_name, folder, name)?;
            // Set the mtime to the time of the install, not of the last write.
            let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
            futimens(file, &Timestamps { last_access: now, last_modification: now }).ok();
            Metadata::from_file(file)
        };
        let discard = |via: &Dir| drop(via.remove_file(&self.temporary_name));
        if link(staged, &self.private, &self.temporary_name).is_ok() {
            match rename(staged, &self.private).inspect_err(|_| discard(&self.private)) {
                Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {}
                outcome => return outcome,
            }
        }
        discard(folder);
        self.copy_into(folder, staged).and_then(|copy| rename(&copy, folder)).inspect_err(|_| discard(folder))
    }

    /// Copies `staged` into `folder` under the temporary name.
    fn copy_into(&self, folder: &Dir, staged: &File) -> io::Result<File> {
        let fill = |mut copy: File| {
            (&*staged).rewind()?;
            io::copy(&mut &*staged, &mut copy).map(|_| copy)
        };
        if let Ok(copy) = nameless_file(folder) {
            let copy = fill(copy)?;
            if link(&copy, folder, &self.temporary_name).is_ok() {
                return Ok(copy);
            }
        }
        fill(open_file(folder, self.temporary_name.as_ref(), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?)
    }
}

/// Keeps every process from delivering, uploading, deleting or offloading in a workspace, until the result is dropped.
pub fn lock_out_changes(private_dir: &Path) -> Result<Vec<InstallLock>> {
    ["skills", "uploads", "offloads"].iter().map(|kind| InstallLock::lock(private_dir, kind)).collect()
}

fn link(file: &File, folder: &Dir, name: &str) -> io::Result<()> {
    Ok(linkat(CWD, format!("/proc/self/fd/{}", file.as_raw_fd()), folder, name, AtFlags::SYMLINK_FOLLOW)?)
}
