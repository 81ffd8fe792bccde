//! Which skills each workspace has received.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Row};
use serde::{Deserialize, Serialize};

use crate::WorkspaceStore;

/// The fingerprints of what napbox put in one folder.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub delivered: Option<String>,
    /// Set while the folder is being changed, so that a crash never looks like a deletion.
    pub intended: Option<String>,
    /// The skill was added or removed after this delivery, so the folder is replaced even if it was edited.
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

    pub(super) fn insert(&self, database: &Connection, id: &str, folder: &str) -> rusqlite::Result<()> {
        let mut insert =
            database.prepare_cached("INSERT OR REPLACE INTO skill_deliveries VALUES (?1, ?2, ?3, ?4, ?5)")?;
        insert.execute((id, folder, &self.delivered, &self.intended, self.is_superseded)).map(drop)
    }

    fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        let [delivered, intended] = ["delivered", "intended"].map(|column| row.get(column));
        Ok(Self { delivered: delivered?, intended: intended?, is_superseded: row.get("is_superseded")? })
    }
}

impl WorkspaceStore {
    /// Keyed by folder name.
    pub async fn deliveries(&self) -> Result<BTreeMap<String, Delivery>> {
        let select = "SELECT * FROM skill_deliveries WHERE workspace = ?1";
        self.cached_rows(select, |row| Ok((row.get("folder")?, Delivery::from_row(row)?))).await
    }

    pub async fn delivery(&self, folder: &str) -> Result<Option<Delivery>> {
        let select = "SELECT * FROM skill_deliveries WHERE workspace = ?1 AND folder = ?2";
        let wanted = folder.to_owned();
        let reading = self.read_cached(("delivery", folder), move |database, id| {
            database.prepare_cached(select)?.query_row([id, &wanted], Delivery::from_row).optional()
        });
        reading.await
    }

    pub async fn record_delivery(&self, folder: &str, delivery: Delivery) -> Result<()> {
        let folder = folder.to_owned();
        self.write(move |database, id| delivery.insert(database, id, &folder)).await
    }

    /// Deletes the records of delivered, added and removed skills.
    pub async fn forget_skills(&self) -> Result<()> {
        self.write(|database, id| super::delete_rows(database, ["skill_deliveries", "skill_changes"], id)).await
    }

    pub async fn forget_delivery(&self, folder: &str) -> Result<()> {
        let delete = "DELETE FROM skill_deliveries WHERE workspace = ?1 AND folder = ?2";
        let folder = folder.to_owned();
        self.write(|database, id| database.execute(delete, (id, folder)).map(drop)).await
    }
}
