//! Workspace tokens, as digests.

use anyhow::Result;
use napbox_shared::names::WorkspaceId;
use rusqlite::{OptionalExtension, params};

use super::Store;

impl Store {
    /// Adds a token, and forgets all but the workspace's `kept` newest. Gives the digests of those that went.
    pub fn add_token(&self, id: &WorkspaceId, digest: &str, kept: u32) -> Result<Vec<String>> {
        self.write(|database| {
            database.execute("INSERT INTO tokens (workspace, digest) VALUES (?1, ?2)", [id.as_str(), digest])?;
            let delete = "DELETE FROM tokens WHERE serial IN \
                (SELECT serial FROM tokens WHERE workspace = ?1 ORDER BY serial DESC LIMIT -1 OFFSET ?2) \
                RETURNING digest";
            database.prepare(delete)?.query_map(params![id.as_str(), kept], |row| row.get(0))?.collect()
        })
    }

    pub fn workspace_of_token(&self, digest: &str) -> Result<Option<WorkspaceId>> {
        let select = "SELECT workspace FROM tokens WHERE digest = ?1";
        let id: Option<String> =
            self.read(|database| database.prepare_cached(select)?.query_row([digest], |row| row.get(0)).optional())?;
        Ok(id.map(WorkspaceId::try_from).transpose()?)
    }

    /// Forgets one of the workspace's tokens, or all. Gives the digests of those that went.
    pub fn forget_tokens(&self, id: &WorkspaceId, digest: Option<&str>) -> Result<Vec<String>> {
        let delete = "DELETE FROM tokens WHERE workspace = ?1 AND digest = coalesce(?2, digest) RETURNING digest";
        self.write(|database| database.prepare(delete)?.query_map((id.as_str(), digest), |row| row.get(0))?.collect())
    }
}
