//! What MCP servers offered when they were last asked, so that listing starts nothing.

use anyhow::Result;
use napbox_shared::names::WorkspaceId;
use rusqlite::OptionalExtension;

use super::Store;

/// The `workspace` of a catalogue that every workspace may use.
const SHARED: &str = "";

impl Store {
    /// Gives `read` the JSON of the workspace's own catalogue under `key`, else of the shared one.
    pub fn catalogue<T>(&self, id: &WorkspaceId, key: &str, read: impl FnOnce(&str) -> T) -> Result<Option<T>> {
        let select =
            "SELECT catalogue FROM catalogues WHERE workspace IN (?1, ?2) AND key = ?3 ORDER BY workspace DESC";
        self.read(|database| {
            let mut select = database.prepare_cached(select)?;
            select.query_row([id.as_str(), SHARED, key], |row| Ok(read(row.get_ref(0)?.as_str()?))).optional()
        })
    }

    /// Drops the workspace's own catalogues whose keys start with `prefix`, but not those that go on with `kept`.
    pub fn forget_catalogues_under(&self, id: &WorkspaceId, prefix: &str, kept: Option<&str>) -> Result<()> {
        let delete =
            "DELETE FROM catalogues WHERE workspace = ?1 AND instr(key, ?2) = 1 AND instr(key, ?2 || ?3) IS NOT 1";
        self.write_unsynced(|database| database.execute(delete, (id.as_str(), prefix, kept)).map(drop))
    }

    /// Saves a catalogue for this workspace alone, or for all.
    pub fn save_catalogue(&self, id: &WorkspaceId, is_shared: bool, key: &str, json: &str) -> Result<()> {
        self.write_unsynced(|database| {
            database.execute("DELETE FROM catalogues WHERE workspace = ?1 AND key = ?2", [id.as_str(), key])?;
            // A workspace needs no copy of what is shared already.
            let upsert = "INSERT OR REPLACE INTO catalogues (workspace, key, catalogue) SELECT ?1, ?2, ?3
                          WHERE NOT EXISTS (SELECT 1 FROM catalogues WHERE workspace = ?4 AND key = ?2 AND catalogue = ?3)";
            database.execute(upsert, [if is_shared { SHARED } else { id.as_str() }, key, json, SHARED]).map(drop)
        })
    }
}
