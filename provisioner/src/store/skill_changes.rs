//! The skills that were added to and removed from each workspace.

use std::collections::BTreeMap;

use anyhow::Result;
use napbox_shared::names::WorkspaceId;
use rusqlite::Transaction;
use serde::{Deserialize, Serialize};

use super::Store;

/// What takes the place of any seeded skill in one folder.
#[derive(Clone, Hash, Serialize, Deserialize)]
pub struct SkillChange {
    pub name: String,
    /// The folder in `added-skills` that holds it; `None` if it was removed.
    pub files: Option<String>,
}

/// By the folder in which each skill is delivered.
pub type SkillChanges = BTreeMap<String, SkillChange>;

impl Store {
    pub fn skill_changes(&self, workspace: &WorkspaceId) -> Result<SkillChanges> {
        self.read(|database| {
            database
                .prepare_cached("SELECT folder, name, files FROM skill_changes WHERE workspace = ?1")?
                .query_map([workspace.as_str()], |row| {
                    Ok((row.get(0)?, SkillChange { name: row.get(1)?, files: row.get(2)? }))
                })?
                .collect()
        })
    }

    /// Records all the changes or none. Each supersedes the copy in the `present` folders, whatever was done to it.
    pub fn record_skill_changes(
        &self,
        workspace: &WorkspaceId,
        changes: &SkillChanges,
        present: &[&str],
    ) -> Result<()> {
        self.write(|transaction| {
            for (folder, change) in changes {
                insert_skill_change(transaction, workspace, folder, change)?;
                let statement = if present.contains(&folder.as_str()) {
                    "INSERT OR REPLACE INTO skill_deliveries (workspace, folder, is_superseded) VALUES (?1, ?2, 1)"
                } else {
                    "DELETE FROM skill_deliveries WHERE workspace = ?1 AND folder = ?2"
                };
                transaction.prepare_cached(statement)?.execute([workspace.as_str(), folder])?;
            }
            Ok(())
        })
    }
}

pub(super) fn insert_skill_change(
    transaction: &Transaction<'_>,
    workspace: &WorkspaceId,
    folder: &str,
    change: &SkillChange,
) -> rusqlite::Result<()> {
    let mut insert = transaction.prepare_cached("INSERT OR REPLACE INTO skill_changes VALUES (?1, ?2, ?3, ?4)")?;
    insert.execute((workspace.as_str(), folder, &change.name, &change.files)).map(drop)
}
