//! The paths to which files were uploaded, which `read` serves without waking. The caller syncs a change.

use anyhow::Result;
use napbox_shared::names::WorkspaceId;

use super::Store;

impl Store {
    pub fn record_upload(&self, workspace: &WorkspaceId, path: &str) -> Result<()> {
        let insert = "INSERT OR IGNORE INTO uploads (workspace, path) VALUES (?1, ?2)";
        self.write_unsynced(|database| database.execute(insert, [workspace.as_str(), path]).map(drop))
    }

    pub fn is_upload(&self, workspace: &WorkspaceId, path: &str) -> Result<bool> {
        let select = "SELECT 1 FROM uploads WHERE workspace = ?1 AND path = ?2";
        self.read(|database| database.prepare_cached(select)?.exists([workspace.as_str(), path]))
    }

    /// Forgets `path` and all beneath it.
    pub fn forget_uploads_at(&self, workspace: &WorkspaceId, path: &str) -> Result<()> {
        // `0` is the character after `/`.
        let delete = "DELETE FROM uploads WHERE workspace = ?1 AND path >= ?2 AND path < ?2 || '0' \
            AND (path = ?2 OR path > ?2 || '/')";
        self.write_unsynced(|database| database.execute(delete, [workspace.as_str(), path]).map(drop))
    }
}
