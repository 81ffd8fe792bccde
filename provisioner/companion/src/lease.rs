//! Tells other processes that some work is in progress. It is a file lock, so it ends with its process.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use napbox_base::create_private_dir;
use napbox_shared::random_token;
use napbox_workspace::Workspace;

const FOLDER: &str = "leases";

pub struct Lease {
    pub name: String,
    path: PathBuf,
    locked: File,
}

impl Lease {
    pub fn take(workspace: &Workspace) -> Result<Self> {
        Self::take_in(&folder(workspace))
    }

    fn take_in(folder: &Path) -> Result<Self> {
        let name = random_token();
        create_private_dir(folder)?;
        let path = folder.join(&name);
        let locked = File::create_new(&path).and_then(|file| file.lock().map(|()| file));
        Ok(Self { locked: locked.with_context(|| format!("cannot lock {}", path.display()))?, name, path })
    }

    /// One that others find by its `label`, without knowing its name.
    pub fn take_labelled(state_dir: &Path, label: &str) -> Result<Self> {
        // Clears away those of processes that have died.
        Self::held_labels(state_dir);
        let mut lease = Self::take_in(&state_dir.join(FOLDER))?;
        // Only now that it is locked, or it could be taken for one of those.
        let name = format!("{label}+{}", lease.name);
        let path = lease.path.with_file_name(&name);
        fs::rename(&lease.path, &path)?;
        (lease.name, lease.path) = (name, path);
        Ok(lease)
    }

    pub fn held_labels(state_dir: &Path) -> Vec<String> {
        let held_label = |entry: fs::DirEntry| {
            let label = entry.file_name().to_str()?.split_once('+')?.0.to_owned();
            is_locked(&entry.path()).then_some(label)
        };
        fs::read_dir(state_dir.join(FOLDER)).into_iter().flatten().flatten().filter_map(held_label).collect()
    }

    /// False if its file was deleted.
    pub fn is_in_place(&self) -> bool {
        self.path.exists()
    }

    /// Has its holder look at its records. Nothing happens if it has ended.
    pub fn flag(workspace: &Workspace, name: &str) -> Result<()> {
        match File::options().write(true).open(folder(workspace).join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            opened => Ok(opened?.set_len(1)?),
        }
    }

    pub fn is_flagged(&self) -> bool {
        self.locked.metadata().is_ok_and(|file| file.len() > 0)
    }

    pub fn is_held(workspace: &Workspace, name: &str) -> bool {
        is_locked(&folder(workspace).join(name))
    }
}

/// Also removes the lease's file if its process has died.
fn is_locked(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) if file.try_lock_shared().is_ok() => {
            fs::remove_file(path).ok();
            false
        }
        Ok(_) => true,
        Err(error) => error.kind() != ErrorKind::NotFound,
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

fn folder(workspace: &Workspace) -> PathBuf {
    workspace.config().state_dir.join(FOLDER)
}
