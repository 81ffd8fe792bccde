//! Workspace tokens, as digests.

use anyhow::Result;
use napbox_base::now_us;
use napbox_shared::WorkspaceId;
use rusqlite::OptionalExtension;

use super::workspaces::id_from;
use crate::{Draw, Invalidates, Store, WorkspaceStore};

/// The cache scope for tokens and links. The leading space keeps it from matching a workspace id.
pub(super) const SCOPE: &str = " tokens";

/// What a token is limited to, within its workspace.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TokenLimits {
    /// In milliseconds since 1970.
    pub expires_ms: Option<i64>,
    pub only_reads: bool,
}

impl Store {
    /// A revocation by any process takes effect immediately. An expired token is found too.
    pub async fn workspace_of_token(&self, digest: &str) -> Result<Option<(WorkspaceId, TokenLimits)>> {
        let revision = self.revision_of(SCOPE)?;
        if let Some(found) = revision.and_then(|revision| self.0.tokens.get(revision, ("token", digest))) {
            return Ok(Some(found));
        }
        let select = "SELECT workspace AS id, expires_ms, only_reads FROM tokens WHERE digest = ?1";
        let wanted = [digest.to_owned()];
        let reading = self.read(|database| {
            let mut select = database.prepare_cached(select)?;
            let found = select.query_row(wanted, |row| {
                Ok((id_from(row)?, TokenLimits { expires_ms: row.get(1)?, only_reads: row.get(2)? }))
            });
            found.optional()
        });
        let found = reading.await?;
        if let (Some(revision), Some(found)) = (revision, &found) {
            self.0.tokens.put(revision, ("token", digest), found.clone());
        }
        Ok(found)
    }
}

impl WorkspaceStore {
    /// Adds a token, and deletes all but `kept`: the expired first, then the oldest. Returns their digests.
    pub async fn add_token(&self, digest: String, limits: TokenLimits, kept: u32) -> Result<Vec<String>> {
        let id = self.id.to_string();
        let adding = self.store.write(Invalidates::Scope(SCOPE.into()), true, move |database| {
            let insert = "INSERT INTO tokens (workspace, digest, expires_ms, only_reads) VALUES (?1, ?2, ?3, ?4)";
            database.execute(insert, (&id, &digest, limits.expires_ms, limits.only_reads))?;
            let delete = "DELETE FROM tokens WHERE serial IN (SELECT serial FROM tokens WHERE workspace = ?1 \
                ORDER BY coalesce(expires_ms <= ?3, 0), serial DESC LIMIT -1 OFFSET ?2) RETURNING digest";
            database.prepare(delete)?.query_map((id, kept, now_us() / 1000), |row| row.get(0))?.collect()
        });
        adding.await
    }

    /// Deletes one token or, with `None`, all of this workspace's. Returns the digests of the deleted tokens.
    pub async fn forget_tokens(&self, digest: Option<String>) -> Result<Vec<String>> {
        let delete = "DELETE FROM tokens WHERE workspace = ?1 AND digest = coalesce(?2, digest) RETURNING digest";
        let values = (self.id.to_string(), digest);
        self.store.make_room(Draw::All).await;
        let forgetting = self.store.write(Invalidates::Scope(SCOPE.into()), true, |database| {
            database.prepare(delete)?.query_map(values, |row| row.get(0))?.collect()
        });
        forgetting.await
    }
}
