//! Why MCP servers failed, for as long as they have not worked since.

use std::collections::BTreeMap;

use anyhow::Result;
use napbox_shared::WorkspaceId;
use rusqlite::Row;

use super::workspaces::id_from;
use crate::store::UNSYNCED;
use crate::{Store, WorkspaceStore};

/// In each workspace. An agent can go through any number of names.
const MAX_FAILURES: u32 = 100;

#[derive(Clone, PartialEq)]
pub struct ServerFailure {
    /// Of the definition that failed.
    pub fingerprint: String,
    pub error: String,
    pub failed_ms: i64,
}

impl Store {
    /// Those with the latest failures first.
    pub async fn workspaces_with_failed_servers(&self) -> Result<Vec<WorkspaceId>> {
        let select = "SELECT workspace AS id FROM server_failures GROUP BY workspace ORDER BY max(failed_ms) DESC";
        self.read(move |database| database.prepare_cached(select)?.query_map([], id_from)?.collect()).await
    }
}

impl WorkspaceStore {
    /// By the server's name.
    pub async fn server_failures(&self) -> Result<BTreeMap<String, ServerFailure>> {
        let select = "SELECT name, fingerprint, error, failed_ms FROM server_failures WHERE workspace = ?1";
        let read = |row: &Row<'_>| {
            let (name, fingerprint, error, failed_ms) = row.try_into()?;
            Ok((name, ServerFailure { fingerprint, error, failed_ms }))
        };
        self.cached_rows(select, read).await
    }

    /// `None` forgets the failure. Nothing is stored for a workspace that has been destroyed.
    pub async fn record_server_failure(&self, name: String, failure: Option<ServerFailure>) -> Result<()> {
        let delete = "DELETE FROM server_failures WHERE workspace = ?1 AND name = ?2";
        let upsert = "INSERT OR REPLACE INTO server_failures SELECT id, ?2, ?3, ?4, ?5 FROM workspaces WHERE id = ?1";
        let trim = "DELETE FROM server_failures WHERE rowid IN
                    (SELECT rowid FROM server_failures WHERE workspace = ?1 ORDER BY failed_ms DESC LIMIT -1 OFFSET ?2)";
        let writing = self.write_as(UNSYNCED, move |database, id| {
            let Some(ServerFailure { fingerprint, error, failed_ms }) = failure else {
                return database.execute(delete, (id, name)).map(drop);
            };
            database.execute(upsert, (id, name, fingerprint, error, failed_ms))?;
            database.execute(trim, (id, MAX_FAILURES)).map(drop)
        });
        writing.await
    }
}
