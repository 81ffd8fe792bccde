//! The workspaces whose files a backend keeps, and the state of their mirrors.

use std::collections::BTreeMap;

use anyhow::Result;
use napbox_shared::names::WorkspaceId;
use rusqlite::OptionalExtension;

use super::{Store, delete_rows};

/// The columns of `remotes`.
pub struct RemoteRecord {
    pub backend: String,
    pub key: String,
    pub storage: Option<String>,
    pub workdir: Option<String>,
    pub is_unsynced: bool,
    pub is_reset: bool,
}

/// The columns of `mirrored`.
#[derive(Clone, Default, PartialEq)]
pub struct Agreement {
    pub on_host: String,
    pub in_sandbox: String,
    pub intended: Option<String>,
}

impl Store {
    pub fn remote(&self, id: &WorkspaceId) -> Result<Option<RemoteRecord>> {
        let select = "SELECT backend, key, storage, workdir, is_unsynced, is_reset FROM remotes WHERE workspace = ?1";
        let row = self.read(|database| {
            database.prepare_cached(select)?.query_row([id.as_str()], |row| row.try_into()).optional()
        })?;
        Ok(row.map(|(backend, key, storage, workdir, is_unsynced, is_reset)| RemoteRecord {
            backend,
            key,
            storage,
            workdir,
            is_unsynced,
            is_reset,
        }))
    }

    /// Tells whether it did, which it does not if the workspace has one.
    pub fn record_remote(&self, id: &WorkspaceId, backend: &str, key: &str) -> Result<bool> {
        let insert = "INSERT OR IGNORE INTO remotes (workspace, backend, key) VALUES (?1, ?2, ?3)";
        self.record_use(id)?;
        self.write(|database| Ok(database.execute(insert, [id.as_str(), backend, key])? == 1))
    }

    pub fn has_remote_key(&self, key: &str) -> Result<bool> {
        self.read(|database| database.prepare("SELECT 1 FROM remotes WHERE key = ?1")?.exists([key]))
    }

    /// Records that a sandbox is running on `storage`. Storage that `is_new` has nothing of what was mirrored.
    pub fn record_remote_start(&self, id: &WorkspaceId, storage: &str, workdir: &str, is_new: bool) -> Result<()> {
        self.write(|database| {
            delete_rows(database, is_new.then_some("mirrored"), id)?;
            let update = "UPDATE remotes SET storage = ?2, workdir = ?3, is_unsynced = 1 WHERE workspace = ?1";
            database.execute(update, [id.as_str(), storage, workdir]).map(drop)
        })
    }

    pub fn record_synced(&self, id: &WorkspaceId) -> Result<()> {
        self.write(|database| {
            database.execute("UPDATE remotes SET is_unsynced = 0 WHERE workspace = ?1", [id.as_str()]).map(drop)
        })
    }

    /// Records that a reset is due in the sandbox, or done. Either way nothing is agreed on the paths under `prefixes`.
    pub fn record_remote_reset(&self, id: &WorkspaceId, is_due: bool, prefixes: &[String]) -> Result<()> {
        self.write(|database| {
            for prefix in prefixes {
                database.execute(
                    "DELETE FROM mirrored WHERE workspace = ?1 AND instr(path, ?2 || '/') = 1",
                    [id.as_str(), prefix],
                )?;
            }
            database.execute("UPDATE remotes SET is_reset = ?2 WHERE workspace = ?1", (id.as_str(), is_due)).map(drop)
        })
    }

    pub fn forget_remote(&self, id: &WorkspaceId) -> Result<()> {
        self.write(|database| delete_rows(database, ["remotes", "mirrored"], id))
    }

    /// By path.
    pub fn agreements(&self, id: &WorkspaceId) -> Result<BTreeMap<String, Agreement>> {
        let select = "SELECT path, on_host, in_sandbox, intended FROM mirrored WHERE workspace = ?1";
        self.read(|database| {
            let mut select = database.prepare_cached(select)?;
            let rows = select.query_map([id.as_str()], |row| {
                Ok((row.get(0)?, Agreement { on_host: row.get(1)?, in_sandbox: row.get(2)?, intended: row.get(3)? }))
            });
            rows?.collect()
        })
    }

    /// Has the host's `path` sent to the sandbox even if it is as it was.
    pub fn record_due(&self, id: &WorkspaceId, path: &str) -> Result<()> {
        let update = "UPDATE mirrored SET on_host = 'due', intended = NULL WHERE workspace = ?1 AND path = ?2";
        self.write(|database| database.execute(update, [id.as_str(), path]).map(drop))
    }

    pub fn record_agreement(&self, id: &WorkspaceId, path: &str, agreement: &Agreement) -> Result<()> {
        let Agreement { on_host, in_sandbox, intended } = agreement;
        self.write(|database| {
            if *agreement == Agreement::default() {
                return database
                    .execute("DELETE FROM mirrored WHERE workspace = ?1 AND path = ?2", [id.as_str(), path])
                    .map(drop);
            }
            let mut insert = database.prepare_cached("INSERT OR REPLACE INTO mirrored VALUES (?1, ?2, ?3, ?4, ?5)")?;
            insert.execute((id.as_str(), path, on_host, in_sandbox, intended)).map(drop)
        })
    }
}
