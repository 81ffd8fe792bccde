//! Filters the companion's records on export and import.
//!
//! Archives are untrusted. So an imported record loses everything that an operator granted, cannot run until one
//! approves it, and is refused if napbox could not have written it.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use napbox_store::StoredDocument;
use napbox_workspace::{DocumentFilter, Owner};
use serde_json::value::to_raw_value;

use crate::export_record::{MAX_COUNT, Record, ShelfTotals};
use crate::{plans, screen, watch};

/// Version 0.1.0 has left records of its stdio servers on these.
const FORMER_SHELVES: [&str; 2] = ["attendants", "orders"];

/// Imported records can reach only the projects of `projects`, like the importing server's own agents.
pub fn filter(projects: Owner) -> DocumentFilter {
    let mut shelves = HashMap::new();
    Box::new(move |row| sanitize(row, projects, &mut shelves))
}

fn sanitize(
    row: StoredDocument,
    projects: Owner,
    shelves: &mut HashMap<String, ShelfTotals>,
) -> Result<Option<StoredDocument>> {
    // These name processes of one machine.
    if FORMER_SHELVES.contains(&row.shelf.as_str()) || row.shelf == plans::ACTIVE {
        return Ok(None);
    }
    let sanitize = match row.shelf.as_str() {
        shelf if plans::is_own_shelf(shelf) => plans::sanitize,
        shelf if watch::SHELVES.contains(&shelf) => watch::sanitize,
        shelf if screen::SHELVES.contains(&shelf) => screen::sanitize,
        _ => bail!("there is no such kind of record"),
    };
    ensure!(shelves.len() < 1000, "there are too many kinds of record");
    let seen = shelves.entry(row.shelf.clone()).or_default();
    if row.number == 0 {
        let last_number = serde_json::from_str(row.body.get())?;
        ensure!((seen.last_number..=MAX_COUNT).contains(&last_number), "the last number is out of range");
        seen.last_number = last_number;
        return Ok(Some(StoredDocument { body: to_raw_value(&last_number)?, due_ms: None, ..row }));
    }
    seen.count += 1;
    sanitize(&Record { shelf: &row.shelf, number: row.number, row: &row, seen, projects }).map(Some)
}
