//! Workspace tokens, as digests.

use anyhow::Result;
use napbox_shared::WorkspaceId;
use rusqlite::OptionalExtension;

use super::workspaces::id_from;
use crate::{Invalidates, Store, WorkspaceStore};

/// The cache scope for tokens. The leading space keeps it from matching a workspace id.
const SCOPE: &str = " tokens";

impl Store {
    /// A revocation by any process takes effect immediately.
    pub async fn workspace_of_token(&self, digest: &str) -> Result<Option<WorkspaceId>> {
        let revision = self.revision_of(SCOPE)?;
        if let Some(id) = revision.and_then(|revision| self.0.tokens.get(revision, ("token", digest))) {
            return Ok(Some(id));
        }
        let select = "SELECT workspace AS id FROM tokens WHERE digest = ?1";
        let wanted = [digest.to_owned()];
        let id = self.read(|database| database.prepare_cached(select)?.query_row(wanted, id_from).optional()).await?;
        if let (Some(revision), Some(id)) = (revision, &id) {
            self.0.tokens.put(revision, ("token", digest), id.clone());
        }
        Ok(id)
    }
}

impl WorkspaceStore {
    /// Adds a token, and deletes all but the `kept` newest. Returns the digests of the deleted tokens.
    pub async fn add_token(&self, digest: String, kept: u32) -> Result<Vec<String>> {
        let id = self.id.to_string();
        let adding = self.store.write(Invalidates::Scope(SCOPE.into()), true, move |database| {
            database.execute("INSERT INTO tokens (workspace, digest) VALUES (?1, ?2)", [&id, &digest])?;
            let delete = "DELETE FROM tokens WHERE serial IN \
                (SELECT serial FROM tokens WHERE workspace = ?1 ORDER BY serial DESC LIMIT -1 OFFSET ?2) \
                RETURNING digest";
            database.prepare(delete)?.query_map((id, kept), |row| row.get(0))?.collect()
        });
        adding.await
    }

    /// Deletes one token or, with `None`, all of this workspace's. Returns the digests of the deleted tokens.
    pub async fn forget_tokens(&self, digest: Option<String>) -> Result<Vec<String>> {
        let delete = "DELETE FROM tokens WHERE workspace = ?1 AND digest = coalesce(?2, digest) RETURNING digest";
        let values = (self.id.to_string(), digest);
        let forgetting = self.store.write(Invalidates::Scope(SCOPE.into()), true, |database| {
            database.prepare(delete)?.query_map(values, |row| row.get(0))?.collect()
        });
        forgetting.await
    }
}
