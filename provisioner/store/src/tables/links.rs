//! Links to files and ports, as digests.

use anyhow::Result;
use napbox_base::now_ms;
use napbox_shared::WorkspaceId;
use rusqlite::{OptionalExtension, Row};

use super::tokens::SCOPE;
use super::workspaces::id_from;
use crate::{Draw, Invalidates, Store, WorkspaceStore};

/// What a link leads to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkTarget {
    /// The file that is at this path whenever the link is used.
    File(String),
    /// The HTTP server at this port of the sandbox's loopback.
    Port(u16),
}

#[derive(Clone)]
pub struct LinkRecord {
    pub digest: String,
    pub workspace: WorkspaceId,
    pub target: LinkTarget,
    pub expires_ms: i64,
    /// The digest of the token that made it.
    pub token: Option<String>,
    /// That token's limit.
    pub only_reads: bool,
}

impl Store {
    /// `None` once it has expired, or any process has revoked it or destroyed its workspace.
    pub async fn link(&self, digest: &str) -> Result<Option<LinkRecord>> {
        let revision = self.revision_of(SCOPE)?;
        let mut found = revision.and_then(|revision| self.0.tokens.get(revision, ("link", digest)));
        if found.is_none() {
            let select = "SELECT links.*, id, coalesce(only_reads, 0) AS only_reads FROM links
                          JOIN workspaces ON id = links.workspace LEFT JOIN tokens ON tokens.digest = token
                          WHERE links.digest = ?1 AND erasure IS NOT 'destroy'";
            let wanted = [digest.to_owned()];
            found =
                self.read(|database| database.prepare_cached(select)?.query_row(wanted, link_from).optional()).await?;
            if let (Some(revision), Some(found)) = (revision, &found) {
                self.0.tokens.put(revision, ("link", digest), found.clone());
            }
        }
        Ok(found.filter(|link| link.expires_ms > now_ms()))
    }

    /// The host's ports in the links that have not expired, the latest first.
    pub async fn ports_of_links(&self) -> Result<Vec<u16>> {
        let select = "SELECT served_at FROM links WHERE expires_ms > ?1 GROUP BY 1 ORDER BY max(serial) DESC";
        self.read(move |database| database.prepare(select)?.query_map([now_ms()], |row| row.get(0))?.collect()).await
    }
}

impl WorkspaceStore {
    /// Adds a link, and keeps the newest `kept` of its maker. False if its workspace or its token has just ended.
    pub async fn add_link(&self, link: LinkRecord, served_at: u16, kept: u32) -> Result<bool> {
        let LinkRecord { digest, target, expires_ms, token, .. } = link;
        let (file, port) = match target {
            LinkTarget::File(path) => (Some(path), None),
            LinkTarget::Port(port) => (None, Some(port)),
        };
        let id = self.id.to_string();
        let adding = self.store.write(Invalidates::Scope(SCOPE.into()), true, move |database| {
            database.execute("DELETE FROM links WHERE workspace = ?1 AND expires_ms <= ?2", (&id, now_ms()))?;
            let insert = "INSERT INTO links (workspace, token, digest, file, port, expires_ms, served_at)
                          SELECT id, ?2, ?3, ?4, ?5, ?6, ?7 FROM workspaces WHERE id = ?1 AND erasure IS NOT 'destroy'
                          AND (?2 IS NULL OR ?2 IN (SELECT digest FROM tokens WHERE workspace = ?1))";
            let added = database.execute(insert, (&id, &token, digest, file, port, expires_ms, served_at))?;
            let trim =
                "DELETE FROM links WHERE serial IN (SELECT serial FROM links WHERE workspace = ?1 AND token IS ?2
                        ORDER BY serial DESC LIMIT -1 OFFSET ?3)";
            database.execute(trim, (&id, &token, kept)).map(|_| added == 1)
        });
        adding.await
    }

    /// Deletes one link or, with `None`, all of this workspace's. Says whether there was any.
    pub async fn forget_links(&self, digest: Option<String>) -> Result<bool> {
        let delete = "DELETE FROM links WHERE workspace = ?1 AND digest = coalesce(?2, digest)";
        let values = (self.id.to_string(), digest);
        self.store.make_room(Draw::All).await;
        self.store
            .write(Invalidates::Scope(SCOPE.into()), true, |database| Ok(database.execute(delete, values)? > 0))
            .await
    }
}

fn link_from(row: &Row<'_>) -> rusqlite::Result<LinkRecord> {
    let target = match row.get("file")? {
        Some(path) => LinkTarget::File(path),
        None => LinkTarget::Port(row.get("port")?),
    };
    Ok(LinkRecord {
        digest: row.get("digest")?,
        workspace: id_from(row)?,
        target,
        expires_ms: row.get("expires_ms")?,
        token: row.get("token")?,
        only_reads: row.get("only_reads")?,
    })
}
