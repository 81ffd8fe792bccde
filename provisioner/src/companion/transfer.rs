//! Which of the companion's records travel in an export, and in which form.
//!
//! Anyone may have written an archive. So a record arrives without anything that an operator granted, cannot run
//! until one does, and is refused if napbox could not have made it.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use serde_json::value::to_raw_value;

use super::projects::Projects;
use super::{attendant, plans, screen, watch};
use crate::Workspace;
use crate::store::{Document, StoredDocument};

/// Leaves room to count on.
pub const MAX_COUNT: u32 = u32::MAX / 2;

/// The way of one workspace's records into an archive or out of it.
pub struct Passage {
    /// The most that a record may reach.
    projects: Projects,
    shelves: HashMap<String, Shelf>,
}

#[derive(Default)]
struct Shelf {
    last_number: u32,
    count: u32,
}

/// One record in passage.
pub struct Record<'a> {
    pub shelf: &'a str,
    pub number: u32,
    row: &'a StoredDocument,
    seen: &'a Shelf,
    projects: Projects,
}

impl Passage {
    pub fn out() -> Self {
        Self { projects: Projects::Operators, shelves: HashMap::new() }
    }

    /// What comes in through a server reaches the projects that the server's own agents do.
    pub fn to(workspace: &Workspace) -> Self {
        Self { projects: Projects::of(workspace), shelves: HashMap::new() }
    }

    pub fn admit(&mut self, row: StoredDocument) -> Result<Option<StoredDocument>> {
        // These name processes of one machine.
        if attendant::SHELVES.contains(&row.shelf.as_str()) || row.shelf == plans::ACTIVE {
            return Ok(None);
        }
        let admit = match row.shelf.as_str() {
            shelf if plans::is_own_shelf(shelf) => plans::admit,
            shelf if watch::SHELVES.contains(&shelf) => watch::admit,
            shelf if screen::SHELVES.contains(&shelf) => screen::admit,
            _ => bail!("there is no such kind of record"),
        };
        ensure!(self.shelves.len() < 1000, "there are too many kinds of record");
        let seen = self.shelves.entry(row.shelf.clone()).or_default();
        if row.number == 0 {
            let last_number = serde_json::from_str(row.body.get())?;
            ensure!((seen.last_number..=MAX_COUNT).contains(&last_number), "the last number is out of range");
            seen.last_number = last_number;
            return Ok(Some(StoredDocument { body: to_raw_value(&last_number)?, due_ms: None, ..row }));
        }
        seen.count += 1;
        admit(&Record { shelf: &row.shelf, number: row.number, row: &row, seen, projects: self.projects }).map(Some)
    }
}

impl Record<'_> {
    /// The record as `edit` leaves it, if its shelf has no more than `most`.
    pub fn rewrite<T: Document>(&self, most: u32, edit: impl FnOnce(&mut T) -> Result<()>) -> Result<StoredDocument> {
        ensure!(self.seen.count <= most, "there may be only {most} of its kind");
        let mut document = serde_json::from_str(self.row.body.get())?;
        edit(&mut document)?;
        let (body, due_ms) = (to_raw_value(&document)?, document.due_ms());
        Ok(StoredDocument { shelf: self.shelf.into(), number: self.number, body, due_ms })
    }

    /// Refuses a record whose own `id` is not its number, or is one that its shelf has yet to give out.
    pub fn check_id(&self, id: u32) -> Result<()> {
        ensure!(id == self.number && id <= self.seen.last_number, "its id is not a number that was given out");
        Ok(())
    }

    pub fn narrow(&self, projects: &mut Projects) {
        if self.projects == Projects::Owners {
            *projects = Projects::Owners;
        }
    }
}
