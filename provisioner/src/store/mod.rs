//! The state directory: one SQLite database for records, and `workspaces/<id>/` for files.
//!
//! Nothing is created until something must be kept, so a workspace that only talked leaves no trace.

mod catalogues;
mod database;
mod deliveries;
mod documents;
mod events;
mod log;
mod remotes;
mod remove_tree;
mod retention;
mod scratch;
mod settings;
mod skill_changes;
mod tokens;
mod transfer;
mod uploads;
mod workspaces;

use std::fmt::Display;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use napbox_shared::atomic;
use napbox_shared::names::WorkspaceId;
use parking_lot::Mutex;
use rusqlite::{Connection, Transaction, TransactionBehavior};

use database::Database;
pub use deliveries::Delivery;
pub use documents::{Document, Documents, StoredDocument};
pub use events::Event;
pub use workspaces::{Erasure, LastUse, WorkspaceRecord};

pub use remotes::{Agreement, RemoteRecord};
pub use remove_tree::{empty_folder, remove_if_present, remove_tree};
pub use retention::{Unused, recording_lag};
pub use scratch::Scratch;
pub use settings::{Author, ServerChange, SettingsRecord};
pub use skill_changes::{SkillChange, SkillChanges};
pub use transfer::Records;

pub struct Store {
    root: PathBuf,
    database: Arc<Database>,
    /// This process's `delete_after`, which is recorded with each use of a workspace.
    delete_after_ms: Option<i64>,
    /// With the `data_version` at which it was counted.
    room_for_workspaces: Mutex<(usize, i64)>,
}

/// Where one workspace's files lie on this host. The sandbox can write to `workdir` and `home` alone.
#[derive(Clone)]
pub struct WorkspaceFolders {
    pub root: PathBuf,
    pub workdir: PathBuf,
    pub home: PathBuf,
}

impl WorkspaceFolders {
    pub fn at(root: PathBuf) -> Self {
        Self { workdir: root.join("workdir"), home: root.join("home"), root }
    }
}

impl Store {
    pub fn new(root: PathBuf, delete_after: Option<Duration>) -> Self {
        let delete_after_ms = delete_after.map(|age| age.as_millis().try_into().unwrap_or(i64::MAX));
        Self { database: Database::new(root.clone()), root, delete_after_ms, room_for_workspaces: Mutex::default() }
    }

    pub fn workspaces_folder(&self) -> PathBuf {
        self.root.join("workspaces")
    }

    pub fn folders(&self, id: &WorkspaceId) -> WorkspaceFolders {
        WorkspaceFolders::at(self.workspaces_folder().join(id.as_str()))
    }

    /// Puts the workspace's folder on disk, with the names in it. A wake makes them without waiting for that.
    pub fn sync_folders(&self, id: &WorkspaceId) -> Result<()> {
        let WorkspaceFolders { root, workdir, .. } = self.folders(id);
        let synced = if root.exists() { atomic::sync_way(&self.root, &workdir) } else { Ok(()) };
        synced.with_context(|| format!("cannot write {} to the disk", root.display()))
    }

    /// Puts every commit so far on disk.
    pub fn sync(&self) -> Result<()> {
        self.database.sync()
    }

    /// Fails if the state directory was deleted or replaced since this process first used its database.
    pub fn check_present(&self) -> Result<()> {
        self.database.check_present()
    }

    /// Opens the database if there is one, which finishes what an earlier process left undone.
    pub fn open_if_present(&self) -> Result<()> {
        self.read(|_| Ok(()))
    }

    /// Runs a query, or gives the default if nothing was ever stored.
    fn read<T: Default>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        if self.database.is_unmade() {
            return Ok(T::default());
        }
        self.database.read(query)
    }

    /// Runs `change` in one transaction, which is on disk afterwards.
    fn write<T>(&self, change: impl FnOnce(&Transaction<'_>) -> rusqlite::Result<T>) -> Result<T> {
        let (before, outcome, after) = self
            .write_unsynced(|database| Ok((database.total_changes(), change(database)?, database.total_changes())))?;
        if before != after {
            self.sync()?;
        }
        Ok(outcome)
    }

    /// As [`write`](Self::write), for what a power cut may lose, or what the caller syncs.
    fn write_unsynced<T>(&self, change: impl FnOnce(&Transaction<'_>) -> rusqlite::Result<T>) -> Result<T> {
        self.database.with(|database| {
            let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let outcome = change(&transaction)?;
            transaction.commit()?;
            Ok(outcome)
        })
    }
}

/// Creates `path` and its missing parents for this user alone, without waiting for the disk.
pub fn create_private_dir(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot create {}; name a folder that you can write with --state-dir", path.display()))
}

fn delete_rows(
    database: &Connection,
    tables: impl IntoIterator<Item: Display>,
    id: &WorkspaceId,
) -> rusqlite::Result<()> {
    let delete =
        |table| database.execute(&format!("DELETE FROM {table} WHERE workspace = ?1"), [id.as_str()]).map(drop);
    tables.into_iter().try_for_each(delete)
}
