//! The paths to which files were uploaded, which `read` serves without waking. The caller syncs a change.

use anyhow::Result;

use crate::store::WorkspaceStore;

impl WorkspaceStore {
    pub async fn record_upload(&self, path: String) -> Result<()> {
        let insert = "INSERT OR IGNORE INTO uploads (workspace, path) VALUES (?1, ?2)";
        self.write_unsynced(|database, id| database.execute(insert, (id, path)).map(drop)).await
    }

    pub async fn is_upload(&self, path: &str) -> Result<bool> {
        let any = "SELECT 1 FROM uploads WHERE workspace = ?1";
        let this = "SELECT 1 FROM uploads WHERE workspace = ?1 AND path = ?2";
        let wanted = path.to_owned();
        // Most workspaces have none, and then no path needs a query.
        Ok(self.read_cached(("any upload", ""), |database, id| database.prepare_cached(any)?.exists([id])).await?
            && self
                .read_cached(("upload", path), |database, id| database.prepare_cached(this)?.exists((id, wanted)))
                .await?)
    }

    /// Forgets `path` and all beneath it.
    pub async fn forget_uploads_at(&self, path: String) -> Result<()> {
        // `0` is the character after `/`.
        let delete = "DELETE FROM uploads WHERE workspace = ?1 AND path >= ?2 AND path < ?2 || '0' \
            AND (path = ?2 OR path > ?2 || '/')";
        self.write_unsynced(|database, id| database.execute(delete, (id, path)).map(drop)).await
    }
}
