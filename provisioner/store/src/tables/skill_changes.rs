//! The skills that were added to and removed from each workspace.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::WorkspaceStore;

/// An added or removed skill, which overrides any configured skill with the same folder name.
#[derive(Clone, Hash, Serialize, Deserialize)]
pub struct SkillChange {
    pub name: String,
    /// The skill's folder in `added-skills`; `None` if the skill was removed.
    pub files: Option<String>,
}

/// Keyed by the folder to which each skill is delivered.
pub type SkillChanges = BTreeMap<String, SkillChange>;

impl SkillChange {
    pub(super) fn insert(&self, database: &Connection, id: &str, folder: &str) -> rusqlite::Result<()> {
        let mut insert = database.prepare_cached("INSERT OR REPLACE INTO skill_changes VALUES (?1, ?2, ?3, ?4)")?;
        insert.execute((id, folder, &self.name, &self.files)).map(drop)
    }
}

impl WorkspaceStore {
    pub async fn skill_changes(&self) -> Result<SkillChanges> {
        let select = "SELECT folder, name, files FROM skill_changes WHERE workspace = ?1";
        self.cached_rows(select, |row| Ok((row.get(0)?, SkillChange { name: row.get(1)?, files: row.get(2)? }))).await
    }

    /// Records the changes atomically. Existing copies in the `present` folders are superseded, even if edited.
    pub async fn record_skill_changes(&self, changes: SkillChanges, present: Vec<String>) -> Result<()> {
        let writing = self.write(move |database, id| {
            for (folder, change) in &changes {
                change.insert(database, id, folder)?;
                let statement = if present.contains(folder) {
                    "INSERT OR REPLACE INTO skill_deliveries (workspace, folder, is_superseded) VALUES (?1, ?2, 1)"
                } else {
                    "DELETE FROM skill_deliveries WHERE workspace = ?1 AND folder = ?2"
                };
                database.prepare_cached(statement)?.execute([id, folder])?;
            }
            Ok(())
        });
        writing.await
    }
}
