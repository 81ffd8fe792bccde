//! The record of each workspace that has woken.

use anyhow::Result;
use napbox_shared::names::WorkspaceId;
use rusqlite::{Connection, OptionalExtension};

use super::Store;

impl Store {
    /// The name of the backend that the workspace first woke on.
    pub fn backend_of(&self, id: &WorkspaceId) -> Result<Option<String>> {
        self.read(|database| select_backend(database, id).optional())
    }

    /// Records the workspace's first wake. Returns the backend on record, which another process may have set.
    pub fn record_backend(&self, id: &WorkspaceId, backend: &str) -> Result<String> {
        self.write(|database| {
            let insert = "INSERT OR IGNORE INTO workspaces (id, backend) VALUES (?1, ?2)";
            database.execute(insert, [id.as_str(), backend])?;
            select_backend(database, id)
        })
    }

    /// Records that the files of a workspace that has woken may from now on be an agent's doing.
    pub fn note_agent_code(&self, id: &WorkspaceId) -> Result<()> {
        let update = "UPDATE workspaces SET has_run_agent_code = 1 WHERE id = ?1 AND NOT has_run_agent_code";
        self.write(|database| database.execute(update, [id.as_str()]).map(drop))
    }

    pub fn has_run_agent_code(&self, id: &WorkspaceId) -> Result<bool> {
        let select = "SELECT 1 FROM workspaces WHERE id = ?1 AND has_run_agent_code";
        self.read(|database| database.prepare_cached(select)?.exists([id.as_str()]))
    }
}

fn select_backend(database: &Connection, id: &WorkspaceId) -> rusqlite::Result<String> {
    database.query_row("SELECT backend FROM workspaces WHERE id = ?1", [id.as_str()], |row| row.get(0))
}
