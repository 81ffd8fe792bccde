//! The workspaces whose files a backend keeps, and the state of their mirrors.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::types::{Assign, FromSql, FromSqlResult, ValueRef};
use rusqlite::{Row, ToSql};

use super::delete_rows;
use crate::{Store, WorkspaceStore};

#[derive(Clone)]
pub struct RemoteRecord {
    pub backend: String,
    pub key: String,
    pub storage: Option<String>,
    pub workdir: Option<String>,
    pub is_unsynced: bool,
    pub is_reset: bool,
}

/// The version of a mirrored path on each side at the last successful sync.
#[derive(Clone, Default, PartialEq)]
pub struct Agreement {
    pub on_host: Version,
    pub in_sandbox: Version,
    /// Set while the host's copy is being replaced.
    pub intended: Option<Version>,
}

/// What one side has at a path.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Version {
    #[default]
    Absent,
    Digest(String),
    /// The path cannot be mirrored, for this reason.
    Failed(String),
    /// Matches no real version, which forces the path to be sent again.
    Due,
}

impl ToSql for Version {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Absent => "".to_sql(column),
            Self::Digest(digest) => digest.to_sql(column),
            Self::Failed(cause) => format!("! {cause}").to_sql(column),
            Self::Due => "due".to_sql(column),
        }
    }
}

impl FromSql for Version {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Ok(match value.as_str()? {
            "" => Self::Absent,
            "due" => Self::Due,
            text => {
                text.strip_prefix("! ").map_or_else(|| Self::Digest(text.into()), |cause| Self::Failed(cause.into()))
            }
        })
    }
}

impl Store {
    pub async fn has_remote_key(&self, key: String) -> Result<bool> {
        self.read(|database| database.prepare("SELECT 1 FROM remotes WHERE key = ?1")?.exists([key])).await
    }
}

impl WorkspaceStore {
    pub async fn remote(&self) -> Result<Option<RemoteRecord>> {
        let select = "SELECT backend, key, storage, workdir, is_unsynced, is_reset FROM remotes WHERE workspace = ?1";
        let read = |row: &Row<'_>| {
            let (backend, key, storage, workdir, is_unsynced, is_reset) = row.try_into()?;
            Ok(RemoteRecord { backend, key, storage, workdir, is_unsynced, is_reset })
        };
        Ok(self.cached_rows::<_, Vec<_>>(select, read).await?.pop())
    }

    /// Returns false, and keeps the existing record, if the workspace already has one.
    pub async fn record_remote(&self, backend: &'static str, key: String) -> Result<bool> {
        let insert = "INSERT OR IGNORE INTO remotes (workspace, backend, key) VALUES (?1, ?2, ?3)";
        self.record_use().await?;
        self.write(move |database, id| Ok(database.execute(insert, (id, backend, key))? == 1)).await
    }

    /// Records that a sandbox is running on `storage`. If the storage `is_new`, the mirror state is cleared.
    pub async fn record_remote_start(&self, storage: String, workdir: String, is_new: bool) -> Result<()> {
        let writing = self.write(move |database, id| {
            delete_rows(database, is_new.then_some("mirrored"), id)?;
            let update = "UPDATE remotes SET storage = ?2, workdir = ?3, is_unsynced = 1 WHERE workspace = ?1";
            database.execute(update, (id, storage, workdir)).map(drop)
        });
        writing.await
    }

    pub async fn record_synced(&self) -> Result<()> {
        let update = "UPDATE remotes SET is_unsynced = 0 WHERE workspace = ?1";
        self.write(|database, id| database.execute(update, [id]).map(drop)).await
    }

    /// Records whether a reset is pending in the sandbox, and clears the mirror state under `prefixes`.
    pub async fn record_remote_reset(&self, is_due: bool, prefixes: Vec<String>) -> Result<()> {
        let delete = "DELETE FROM mirrored WHERE workspace = ?1 AND instr(path, ?2 || '/') = 1";
        let writing = self.write(move |database, id| {
            prefixes.iter().try_for_each(|prefix| database.execute(delete, [id, prefix]).map(drop))?;
            database.execute("UPDATE remotes SET is_reset = ?2 WHERE workspace = ?1", (id, is_due)).map(drop)
        });
        writing.await
    }

    pub async fn forget_remote(&self) -> Result<()> {
        self.write(|database, id| delete_rows(database, ["remotes", "mirrored"], id)).await
    }

    /// Keyed by path.
    pub async fn agreements(&self) -> Result<BTreeMap<String, Agreement>> {
        let select = "SELECT path, on_host, in_sandbox, intended FROM mirrored WHERE workspace = ?1";
        let read = |row: &Row<'_>| {
            let (path, on_host, in_sandbox, intended) = row.try_into()?;
            Ok((path, Agreement { on_host, in_sandbox, intended }))
        };
        self.cached_rows(select, read).await
    }

    /// Forces the next sync to send `path` to the sandbox, even if it is unchanged.
    pub async fn record_due(&self, path: String) -> Result<()> {
        let update = "UPDATE mirrored SET on_host = ?3, intended = NULL WHERE workspace = ?1 AND path = ?2";
        self.write(|database, id| database.execute(update, (id, path, Version::Due)).map(drop)).await
    }

    pub async fn record_agreement(&self, path: String, agreement: Agreement) -> Result<()> {
        let writing = self.write(|database, id| {
            if agreement == Agreement::default() {
                return database.execute("DELETE FROM mirrored WHERE workspace = ?1 AND path = ?2", (id, path));
            }
            let mut insert = database.prepare_cached("INSERT OR REPLACE INTO mirrored VALUES (?1, ?2, ?3, ?4, ?5)")?;
            insert.execute((id, path, agreement.on_host, agreement.in_sandbox, agreement.intended))
        });
        writing.await.map(drop)
    }
}
