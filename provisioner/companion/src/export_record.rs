//! One record being exported or imported. The module that owns its shelf checks it.

use anyhow::{Result, ensure};
use napbox_store::{Document, StoredDocument};
use napbox_workspace::Owner;
use serde_json::value::to_raw_value;

/// The limit on imported counters, so that incrementing them cannot overflow.
pub const MAX_COUNT: u32 = u32::MAX / 2;

#[derive(Default)]
pub struct ShelfTotals {
    pub last_number: u32,
    pub count: u32,
}

pub struct Record<'a> {
    pub shelf: &'a str,
    pub number: u32,
    pub row: &'a StoredDocument,
    pub seen: &'a ShelfTotals,
    /// The widest access to projects that it may keep.
    pub projects: Owner,
}

impl Record<'_> {
    /// Applies `edit` to the record. Fails if its shelf has more than `max` records.
    pub fn rewrite<T: Document>(&self, max: u32, edit: impl FnOnce(&mut T) -> Result<()>) -> Result<StoredDocument> {
        ensure!(self.seen.count <= max, "there may be only {max} of its kind");
        let mut document = serde_json::from_str(self.row.body.get())?;
        edit(&mut document)?;
        let body = to_raw_value(&document)?;
        let due_ms = document.due_ms();
        Ok(StoredDocument { shelf: self.shelf.into(), number: self.number, body, due_ms })
    }

    /// Refuses an `id` that differs from the record's number, or that its shelf has not yet assigned.
    pub fn check_id(&self, id: u32) -> Result<()> {
        ensure!(id == self.number && id <= self.seen.last_number, "its id is not a number that was given out");
        Ok(())
    }

    pub fn restrict_owner(&self, projects: &mut Owner) {
        if self.projects == Owner::Tenant {
            *projects = Owner::Tenant;
        }
    }
}
