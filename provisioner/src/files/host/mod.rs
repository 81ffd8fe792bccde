//! The workdir, the mounts and the project as folders on this host. Everything here blocks.
//!
//! The sandbox can change any of them at any moment. So a path is first freed of its links, which are read as the
//! sandbox would read them, and checked; then it is opened one name at a time, and a link met then is an error.

mod areas;
mod listing;
mod offloads;
mod spool;
mod walk;

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use cap_std::fs::{Dir, Metadata, PermissionsExt};
use napbox_shared::atomic;
use rustix::fs::OFlags;

pub use offloads::Offloads;
pub use spool::{Spool, lock_out_changes};

use self::spool::Stage;
use super::layout::{Layout, Place};
use super::{FileInfo, FileKind};
use crate::ErrorKind;
use crate::backend::Spec;
use crate::backend::view::View;
use crate::store::create_private_dir;

pub struct HostFiles {
    pub layout: Layout,
    spec: Spec,
    /// Needed for the mounts and the project alone.
    view: OnceCell<View>,
}

impl HostFiles {
    /// `workdir` is as commands see it, if that is known.
    pub fn new(spec: Spec, workdir: Option<String>) -> Self {
        Self { layout: Layout::new(&spec.options, workdir), spec, view: OnceCell::new() }
    }

    /// The file at `place`, or `None` for a folder.
    pub fn open(&self, place: &Place) -> Result<Option<(FileInfo, File)>> {
        let place = self.resolve(place)?;
        if place.is_top() {
            return Ok(None);
        }
        let _whole_batches = if place.is_offload() { Offloads::lock_if_any(self)? } else { None };
        let (folder, name) = self.open_parent(&place, false)?;
        let found = folder.symlink_metadata(name).map_err(failure("read", &place))?;
        if found.is_dir() {
            return Ok(None);
        }
        let file = walk::open_file(&folder, name, OFlags::RDONLY).map_err(failure("read", &place))?;
        Ok(Some((self.info(&place, &Metadata::from_file(&file)?), file)))
    }

    /// The file or the folder at `place`. The sandbox can see all that is in such a folder.
    pub fn open_either(&self, place: &Place) -> Result<File> {
        if let Some((_, file)) = self.open(place)? {
            return Ok(file);
        }
        let place = self.resolve(place)?;
        self.refuse_partly_hidden(&place)?;
        let (parent, name) = self.open_parent(&place, false)?;
        let folder = walk::open_folder(&parent, name).and_then(|folder| folder.open("."));
        Ok(folder.map_err(failure("read", &place))?.into_std())
    }

    /// Where a file for `place` goes, unless it can be foreseen that it cannot. This changes nothing.
    pub fn destination(&self, place: &Place) -> Result<Place> {
        let place = self.resolve_parent(place)?;
        self.refuse_upload(&place)?;
        match self.open_parent(&place, false) {
            Ok((folder, name)) if folder.symlink_metadata(name).is_ok_and(|found| found.is_dir()) => {
                Err(failure("write", &place)(io::ErrorKind::IsADirectory.into()))
            }
            _ => Ok(place),
        }
    }

    pub fn spool(&self) -> Result<Spool> {
        Spool::new(&self.spec.state_dir)
    }

    /// Gives `spool` its name at a [`destination`](Self::destination), in one step.
    pub fn install(&self, spool: &Spool, place: &Place) -> Result<FileInfo> {
        create_private_dir(&self.spec.workdir)?;
        let stage = Stage::lock(&self.spec.private_dir, "uploads")?;
        let (folder, name) = self.open_parent(place, true)?;
        let installed = stage.install(spool, &folder, name).map_err(failure("write", place))?;
        Ok(self.info(place, &installed))
    }

    /// Removes a file, a link or a folder with all in it. Gives where that was, or `None` if nothing was there.
    pub fn delete(&self, place: &Place) -> Result<Option<Place>> {
        let place = self.resolve_parent(place)?;
        self.refuse_deletion(&place)?;
        let _no_move_meanwhile =
            self.spec.private_dir.exists().then(|| Stage::lock(&self.spec.private_dir, "uploads")).transpose()?;
        let _no_offload_meanwhile = if place.is_in(super::OWN_FOLDER) { Offloads::lock_if_any(self)? } else { None };
        let removed = self.open_parent(&place, false).and_then(|(folder, name)| {
            walk::remove(&folder, name).and_then(|()| atomic::sync_folder(&folder)).map_err(failure("delete", &place))
        });
        Ok(unless_missing(removed)?.map(|()| place))
    }

    fn info(&self, place: &Place, found: &Metadata) -> FileInfo {
        let kind = match found {
            _ if found.is_file() => FileKind::File,
            _ if found.is_dir() => FileKind::Folder,
            _ if found.is_symlink() => FileKind::Link,
            _ => FileKind::Other,
        };
        FileInfo {
            path: place.name(),
            sandbox_path: self.layout.sandbox_path(&place.path),
            kind,
            size: if found.is_file() { found.len() } else { 0 },
            modified: found.modified().map_or(UNIX_EPOCH, |time| time.into_std()),
        }
    }
}

/// The permission bits of the regular file `name`, if there is one.
fn mode_of_file(folder: &Dir, name: &OsStr) -> Option<u32> {
    let found = folder.symlink_metadata(name).ok().filter(Metadata::is_file)?;
    Some(found.permissions().mode() & 0o777)
}

fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.downcast_ref().map(crate::Error::kind) == Some(ErrorKind::NotFound) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Words the system's refusal to `verb` a place, and gives it a kind.
fn failure(verb: &str, place: &Place) -> impl Fn(io::Error) -> anyhow::Error {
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
        kind.error(format!("cannot {verb} {:?}: {cause}", place.name())).into()
    }
}
