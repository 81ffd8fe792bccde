//! Tells other processes that some work is in progress. It is a file lock, so it ends with its process.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result};
use napbox_base::create_private_dir;
use napbox_shared::random_token;
use napbox_workspace::Workspace;

pub struct Lease {
    pub name: String,
    path: PathBuf,
    _locked: File,
}

impl Lease {
    pub fn take(workspace: &Workspace) -> Result<Self> {
        let folder = folder(workspace);
        let name = random_token();
        create_private_dir(&folder)?;
        let path = folder.join(&name);
        let locked = File::create_new(&path).and_then(|file| file.lock().map(|()| file));
        Ok(Self { _locked: locked.with_context(|| format!("cannot lock {}", path.display()))?, name, path })
    }

    /// Also removes the lease's file if its process has died.
    pub fn is_held(workspace: &Workspace, name: &str) -> bool {
        let path = folder(workspace).join(name);
        match File::open(&path) {
            Ok(file) if file.try_lock_shared().is_ok() => {
                fs::remove_file(path).ok();
                false
            }
            Ok(_) => true,
            Err(error) => error.kind() != ErrorKind::NotFound,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

fn folder(workspace: &Workspace) -> PathBuf {
    workspace.config().state_dir.join("leases")
}
