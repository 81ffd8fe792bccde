//! Which skills each workspace has received.

use std::collections::BTreeMap;

use anyhow::Result;
use napbox_shared::names::WorkspaceId;
use rusqlite::{Connection, OptionalExtension, Row};
use serde::{Deserialize, Serialize};

use super::Store;

/// The fingerprints of what napbox put in one folder.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Delivery {
    pub delivered: Option<String>,
    /// Set while the folder is being changed, so that a crash never looks like a deletion.
    pub intended: Option<String>,
    /// The skill was added or removed since, so the folder gives way whatever was done to it.
    pub is_superseded: bool,
}

impl Delivery {
    /// A delivery that is complete.
    pub fn of(delivered: Option<String>) -> Self {
        Self { delivered, ..Self::default() }
    }

    /// Whether a folder with this fingerprint is as napbox left it.
    pub fn covers(&self, fingerprint: &str) -> bool {
        [&self.delivered, &self.intended].iter().any(|known| known.as_deref() == Some(fingerprint))
    }

    fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            delivered: row.get("delivered")?,
            intended: row.get("intended")?,
            is_superseded: row.get("is_superseded")?,
        })
    }
}

impl Store {
    /// By folder.
    pub fn deliveries(&self, workspace: &WorkspaceId) -> Result<BTreeMap<String, Delivery>> {
        self.read(|database| {
            database
                .prepare_cached("SELECT * FROM skill_deliveries WHERE workspace = ?1")?
                .query_map([workspace.as_str()], |row| Ok((row.get("folder")?, Delivery::from_row(row)?)))?
                .collect()
        })
    }

    pub fn delivery(&self, workspace: &WorkspaceId, folder: &str) -> Result<Option<Delivery>> {
        self.read(|database| {
            database
                .prepare_cached("SELECT * FROM skill_deliveries WHERE workspace = ?1 AND folder = ?2")?
                .query_row([workspace.as_str(), folder], Delivery::from_row)
                .optional()
        })
    }

    pub fn record_delivery(&self, workspace: &WorkspaceId, folder: &str, delivery: &Delivery) -> Result<()> {
        self.write(|transaction| insert_delivery(transaction, workspace, folder, delivery))
    }

    /// Forgets what was delivered, added and removed.
    pub fn forget_skills(&self, workspace: &WorkspaceId) -> Result<()> {
        self.write(|transaction| super::delete_rows(transaction, ["skill_deliveries", "skill_changes"], workspace))
    }

    pub fn forget_delivery(&self, workspace: &WorkspaceId, folder: &str) -> Result<()> {
        self.write(|transaction| {
            let statement = "DELETE FROM skill_deliveries WHERE workspace = ?1 AND folder = ?2";
            transaction.execute(statement, [workspace.as_str(), folder]).map(drop)
        })
    }
}

pub(super) fn insert_delivery(
    database: &Connection,
    workspace: &WorkspaceId,
    folder: &str,
    delivery: &Delivery,
) -> rusqlite::Result<()> {
    database
        .prepare_cached("INSERT OR REPLACE INTO skill_deliveries VALUES (?1, ?2, ?3, ?4, ?5)")?
        .execute((workspace.as_str(), folder, &delivery.delivered, &delivery.intended, delivery.is_superseded))
        .map(drop)
}
