//! Writes beneath `<workdir>/.napbox`, clearing away whatever a command put in the way.
//!
//! A kill or a power failure can interrupt any write. So an append is first journalled in the lock file, which the
//! sandbox cannot reach, and the next holder of the lock rolls back a partial append.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cap_std::fs::Dir;
use napbox_base::{OWN_FOLDER, create_private_dir};
use napbox_shared::atomic;
use napbox_shared::disk::{if_present, open_file};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::install::InstallLock;
use super::layout::{DATA_FOLDER, SESSIONS_FOLDER};
use super::walk::{make_folder, open_folder, remove, restore_rights};
use super::{HostFiles, mode_of_file};

const KIND: &str = "offloads";
const NOTE_FORMAT: u32 = 1;

/// The lock on a workspace's offloads. All paths are relative to the workdir.
pub struct Offloads<'a> {
    files: &'a HostFiles,
    lock: InstallLock,
}

#[derive(Serialize, Deserialize)]
struct AppendNote {
    format: u32,
    path: PathBuf,
    inode: u64,
    start: u64,
    end: u64,
}

impl<'a> Offloads<'a> {
    pub fn lock(files: &'a HostFiles) -> Result<Self> {
        create_private_dir(&files.spec.workdir)?;
        let offloads = Self { files, lock: InstallLock::lock(&files.spec.private_dir, KIND)? };
        offloads.roll_back_partial_append().context("cannot take back an offload that was cut short")?;
        Ok(offloads)
    }

    /// Returns `None`, and creates nothing, if nothing was ever offloaded.
    pub(super) fn lock_if_any(files: &'a HostFiles) -> Result<Option<Self>> {
        lock_path(files).exists().then(|| Self::lock(files)).transpose()
    }

    /// Rolls back any partial append. Usually this costs one `stat` of the lock file.
    pub fn recover(files: &'a HostFiles) -> Result<()> {
        let has_note = fs::metadata(lock_path(files)).is_ok_and(|found| found.len() > 0);
        has_note.then(|| Self::lock(files)).transpose().map(drop)
    }

    pub fn remove_all(files: &'a HostFiles) -> Result<()> {
        let _lock = Self::lock_if_any(files)?;
        let Ok(workdir) = files.open_workdir() else { return Ok(()) };
        let Ok(own) = open_folder(&workdir, OWN_FOLDER.as_ref()) else { return Ok(()) };
        for name in [SESSIONS_FOLDER, DATA_FOLDER] {
            restore_rights(&workdir, OWN_FOLDER.as_ref(), 0o700)
                .and_then(|()| clear(&own, name.as_ref()))
                .with_context(|| format!("cannot remove {OWN_FOLDER}/{name}"))?;
        }
        workdir.remove_dir(OWN_FOLDER).ok();
        Ok(())
    }

    /// Appends `lines` atomically.
    pub fn append(&self, path: &Path, lines: &[u8]) -> Result<()> {
        let outcome = self.note_and_append(path, lines);
        let settled = self.roll_back_partial_append();
        outcome.and(settled).with_context(|| format!("cannot append to {}", path.display()))
    }

    /// Whether the file at `path` has exactly this `content`, in which case it is fsynced. `None` if it is missing.
    pub fn holds(&self, path: &Path, content: &[u8]) -> Result<Option<bool>> {
        let (folder, name) = self.make_parent(path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(match open_file(&folder, name, OFlags::RDONLY) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Ok(file) if has_content(&file, content).unwrap_or(false) => {
                // The file may come from a command, or from a process that was killed before its fsync.
                file.sync_data().and_then(|()| atomic::sync_folder(&folder))?;
                Some(true)
            }
            _ => Some(false),
        })
    }

    /// Atomically creates or replaces the file at `path`.
    pub fn put(&self, path: &Path, content: &[u8]) -> Result<()> {
        let mut staged = self.files.stage_file()?;
        let mut put = || {
            staged.write_all(content)?;
            let (folder, name) = self.make_parent(path)?;
            clear_for_file(&folder, name)?;
            self.lock.install(&staged, &folder, name).map(drop)
        };
        put().with_context(|| format!("cannot write {}", path.display()))
    }

    fn note_and_append(&self, path: &Path, lines: &[u8]) -> io::Result<()> {
        let (folder, name) = self.make_parent(path)?;
        clear_for_file(&folder, name)?;
        let mut file = open_file(&folder, name, OFlags::RDWR | OFlags::APPEND | OFlags::CREATE)?;
        let found = file.metadata()?;
        let mut last = [b'\n'];
        file.read_at(&mut last, found.len().saturating_sub(1))?;
        // A command may have left the last line without a newline.
        let line_end: &[u8] = if last == [b'\n'] || lines.is_empty() { b"" } else { b"\n" };
        let start = found.len();
        let end = found.len() + (line_end.len() + lines.len()) as u64;
        let note = AppendNote { format: NOTE_FORMAT, path: path.into(), inode: found.ino(), start, end };
        self.lock.file.write_all_at(&serde_json::to_vec(&note)?, 0)?;
        self.lock.file.sync_data()?;
        file.write_all(line_end)?;
        file.write_all(lines)?;
        file.sync_data()?;
        atomic::sync_folder(&folder)?;
        self.lock.file.set_len(0)
    }

    fn roll_back_partial_append(&self) -> io::Result<()> {
        let mut note = vec![0; self.lock.file.metadata()?.len() as usize];
        if note.is_empty() {
            return Ok(());
        }
        self.lock.file.read_exact_at(&mut note, 0)?;
        // A note that is itself torn means that nothing was appended.
        if let Ok(note @ AppendNote { format: NOTE_FORMAT, .. }) = serde_json::from_slice(&note)
            && let Ok(file) =
                self.make_parent(&note.path).and_then(|(folder, name)| open_file(&folder, name, OFlags::WRONLY))
            && let found = file.metadata()?
            && found.ino() == note.inode
            && (note.start..note.end).contains(&found.len())
        {
            file.set_len(note.start)?;
        }
        self.lock.file.set_len(0)
    }

    fn make_parent<'p>(&self, path: &'p Path) -> io::Result<(Dir, &'p OsStr)> {
        let mut names = path.iter();
        let last = names.next_back().unwrap_or_default();
        let folder = names.try_fold(self.files.open_workdir()?, |parent, name| {
            match parent.symlink_metadata(name) {
                Ok(found) if found.is_dir() => restore_rights(&parent, name, 0o700)?,
                _ => clear(&parent, name)?,
            }
            make_folder(&parent, name)
        })?;
        Ok((folder, last))
    }
}

fn lock_path(files: &HostFiles) -> PathBuf {
    InstallLock::lock_path(&files.spec.private_dir, KIND)
}

/// Ensures that `name` is either a writable regular file or absent.
fn clear_for_file(folder: &Dir, name: &OsStr) -> io::Result<()> {
    if mode_of_file(folder, name).is_some() { restore_rights(folder, name, 0o600) } else { clear(folder, name) }
}

fn clear(folder: &Dir, name: &OsStr) -> io::Result<()> {
    if_present(remove(folder, name)).map(drop)
}

fn has_content(mut file: &File, content: &[u8]) -> io::Result<bool> {
    if file.metadata()?.len() != content.len() as u64 {
        return Ok(false);
    }
    let mut buffer = vec![0; 64 << 10];
    for expected in content.chunks(buffer.len()) {
        let stored = &mut buffer[..expected.len()];
        file.read_exact(stored)?;
        if stored != expected {
            return Ok(false);
        }
    }
    Ok(true)
}
