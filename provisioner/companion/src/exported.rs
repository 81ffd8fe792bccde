//! One record on its way into an export or out of one, which its own module checks.

use anyhow::{Result, ensure};
use napbox_store::{Document, StoredDocument};
use napbox_workspace::Owner;
use serde_json::value::to_raw_value;

/// Leaves room to count on.
pub const MAX_COUNT: u32 = u32::MAX / 2;

/// What has been seen of one shelf.
#[derive(Default)]
pub struct Tally {
    pub last_number: u32,
    pub count: u32,
}

pub struct Record<'a> {
    pub shelf: &'a str,
    pub number: u32,
    pub row: &'a StoredDocument,
    pub seen: &'a Tally,
    /// The most that it may reach.
    pub projects: Owner,
}

impl Record<'_> {
    /// The record as `edit` leaves it, if its shelf has no more than `most`.
    pub fn rewrite<T: Document>(&self, most: u32, edit: impl FnOnce(&mut T) -> Result<()>) -> Result<StoredDocument> {
        ensure!(self.seen.count <= most, "there may be only {most} of its kind");
        let mut document = serde_json::from_str(self.row.body.get())?;
        edit(&mut document)?;
        let body = to_raw_value(&document)?;
        let due_ms = document.due_ms();
        Ok(StoredDocument { shelf: self.shelf.into(), number: self.number, body, due_ms })
    }

    /// Refuses a record whose own `id` is not its number, or is one that its shelf has yet to give out.
    pub fn check_id(&self, id: u32) -> Result<()> {
        ensure!(id == self.number && id <= self.seen.last_number, "its id is not a number that was given out");
        Ok(())
    }

    pub fn narrow(&self, projects: &mut Owner) {
        if self.projects == Owner::Tenant {
            *projects = Owner::Tenant;
        }
    }
}
