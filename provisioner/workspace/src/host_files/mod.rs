//! The host's direct access to the workdir, the mounts and the project. Everything here blocks.
//!
//! The sandbox can change these at any moment. So a path's symlinks are first resolved as the sandbox would resolve
//! them, and the result is checked. It is then opened one component at a time, and any symlink is an error.

mod areas;
mod install;
mod layout;
mod listing;
mod offloads;
mod types;
mod walk;

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use cap_std::fs::{Dir, Metadata, MetadataExt, PermissionsExt};
use napbox_base::{ErrorKind, OWN_FOLDER, Staging, create_private_dir};
use napbox_sandbox::backend::{Spec, View};
use napbox_shared::atomic;
use napbox_shared::disk::open_file;
use rustix::fs::OFlags;

use install::InstallLock;
pub use install::lock_out_changes;
pub use layout::{Area, DATA_FOLDER, Layout, SESSIONS_FOLDER, WorkspacePath};
pub use listing::NEVER_NEW;
pub use offloads::Offloads;
pub use types::{Download, FileContent, FileInfo, FileKind, FileList, FileQuery};
pub use walk::{READ, WRITE};

pub struct HostFiles {
    pub layout: Layout,
    spec: Spec,
    /// Only needed for the mounts and the project.
    view: OnceCell<View>,
}

impl HostFiles {
    /// `workdir` is the path inside the sandbox, if known.
    pub fn new(spec: Spec, workdir: Option<String>) -> Self {
        Self { layout: Layout::new(&spec.options, workdir), spec, view: OnceCell::new() }
    }

    /// The file at `located`, or `None` for a folder.
    pub fn open(&self, located: &WorkspacePath) -> Result<Option<(FileInfo, File)>> {
        let located = self.resolve(located)?;
        if located.is_top() {
            return Ok(None);
        }
        let _whole_batches = if located.is_offload() { Offloads::lock_if_any(self)? } else { None };
        let (folder, name) = self.open_parent(&located, false)?;
        let found = folder.symlink_metadata(name).map_err(failure("read", &located))?;
        if found.is_dir() {
            return Ok(None);
        }
        walk::require(&found, walk::READ).map_err(failure("read", &located))?;
        let file = open_file(&folder, name, OFlags::RDONLY).map_err(failure("read", &located))?;
        Ok(Some((self.info(&located, &Metadata::from_file(&file)?), file)))
    }

    /// Opens the file or folder at `located`. Refuses a folder that contains a path hidden from the sandbox.
    pub fn open_either(&self, located: &WorkspacePath) -> Result<File> {
        if let Some((_, file)) = self.open(located)? {
            return Ok(file);
        }
        let located = self.resolve(located)?;
        self.refuse_partly_hidden(&located)?;
        let (parent, name) = self.open_parent(&located, false)?;
        let folder = walk::open_folder(&parent, name).and_then(|folder| folder.open("."));
        Ok(folder.map_err(failure("read", &located))?.into_std())
    }

    /// Resolves an upload's destination, and fails early if it cannot be written. Changes nothing.
    pub fn destination(&self, located: &WorkspacePath) -> Result<WorkspacePath> {
        let located = self.resolve_parent(located)?;
        self.refuse_upload(&located)?;
        if let Ok((folder, name)) = self.open_parent(&located, false) {
            check_replaceable(&folder, name).map_err(failure("write", &located))?;
        }
        Ok(located)
    }

    pub fn stage_file(&self) -> Result<File> {
        Staging::file(&self.spec.state_dir)
    }

    /// Atomically moves `staged` to a [`destination`](Self::destination).
    pub fn install(&self, staged: &File, located: &WorkspacePath) -> Result<FileInfo> {
        create_private_dir(&self.spec.workdir)?;
        let lock = InstallLock::lock(&self.spec.private_dir, "uploads")?;
        let (folder, name) = self.open_parent(located, true)?;
        let installed = lock.install(staged, &folder, name).map_err(failure("write", located))?;
        Ok(self.info(located, &installed))
    }

    /// Removes a file, a symlink or a whole folder. Returns the resolved path, or `None` if it did not exist.
    pub fn delete(&self, located: &WorkspacePath) -> Result<Option<WorkspacePath>> {
        let located = self.resolve_parent(located)?;
        self.refuse_deletion(&located)?;
        let _no_move_meanwhile =
            self.spec.private_dir.exists().then(|| InstallLock::lock(&self.spec.private_dir, "uploads")).transpose()?;
        let _no_offload_meanwhile = if located.is_in(OWN_FOLDER) { Offloads::lock_if_any(self)? } else { None };
        let removed = self.open_parent(&located, false).and_then(|(folder, name)| {
            let remove = || {
                folder.symlink_metadata(name)?;
                walk::require(&folder.dir_metadata()?, walk::WRITE)?;
                walk::remove(&folder, name).and_then(|()| atomic::sync_folder(&folder))
            };
            remove().map_err(failure("delete", &located))
        });
        Ok(unless_missing(removed)?.map(|()| located))
    }

    fn info(&self, located: &WorkspacePath, found: &Metadata) -> FileInfo {
        FileInfo {
            path: located.name(),
            sandbox_path: self.layout.sandbox_path(&located.path),
            kind: FileKind::of(found.mode()),
            size: if found.is_file() { found.len() } else { 0 },
            modified: found.modified().map_or(UNIX_EPOCH, |time| time.into_std()),
        }
    }
}

/// A rename asks nothing of the file that it replaces, so this does.
fn check_replaceable(folder: &Dir, name: &OsStr) -> io::Result<()> {
    match folder.symlink_metadata(name) {
        Ok(found) if found.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
        Ok(found) if found.is_file() => walk::require(&found, walk::WRITE)?,
        _ => {}
    }
    walk::require(&folder.dir_metadata()?, walk::WRITE)
}

/// The permission bits of the regular file `name`, if there is one.
fn mode_of_file(folder: &Dir, name: &OsStr) -> Option<u32> {
    let found = folder.symlink_metadata(name).ok().filter(Metadata::is_file)?;
    Some(found.permissions().mode() & 0o777)
}

fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.downcast_ref().map(napbox_base::Error::kind) == Some(ErrorKind::NotFound) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Converts an I/O error into a "cannot `verb`" message with an [`ErrorKind`].
pub fn failure(verb: &str, located: &WorkspacePath) -> impl Fn(io::Error) -> anyhow::Error {
    use io::ErrorKind::*;
    move |error| {
        let (kind, cause) = match error.kind() {
            NotADirectory | AlreadyExists if verb == "write" => {
                (ErrorKind::Conflict, "a file is where one of its folders would be; delete that first".into())
            }
            NotFound | NotADirectory => (ErrorKind::NotFound, "there is no such file or folder".into()),
            IsADirectory => (ErrorKind::Conflict, "it is a folder; name a file in it, or delete it first".into()),
            PermissionDenied => (ErrorKind::Conflict, "its mode or a folder's forbids that; use chmod".into()),
            DirectoryNotEmpty | WouldBlock => (ErrorKind::Conflict, "a command is using it; try again".into()),
            InvalidInput | InvalidFilename | ReadOnlyFilesystem => (ErrorKind::Invalid, error.to_string()),
            _ => (ErrorKind::Other, error.to_string()),
        };
        kind.error(format!("cannot {verb} {:?}: {cause}", located.name())).like(error.kind()).into()
    }
}

pub fn not_a_folder(name: &str) -> napbox_base::Error {
    ErrorKind::Invalid.error(format!("cannot list {name:?}: it is not a folder")).like(io::ErrorKind::NotADirectory)
}
