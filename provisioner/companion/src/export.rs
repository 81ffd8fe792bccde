//! Which of the companion's records travel in an export, and in which form.
//!
//! Anyone may have written an archive. So a record arrives without anything that an operator granted, cannot run
//! until one does, and is refused if napbox could not have made it.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use napbox_store::StoredDocument;
use napbox_workspace::{DocumentFilter, Owner};
use serde_json::value::to_raw_value;

use crate::exported::{MAX_COUNT, Record, Tally};
use crate::{attendant, plans, screen, watch};

/// What comes in through a server reaches only the projects that the server's own agents do: those of `projects`.
pub fn filter(projects: Owner) -> DocumentFilter {
    let mut shelves = HashMap::new();
    Box::new(move |row| admit(row, projects, &mut shelves))
}

fn admit(row: StoredDocument, projects: Owner, shelves: &mut HashMap<String, Tally>) -> Result<Option<StoredDocument>> {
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
    ensure!(shelves.len() < 1000, "there are too many kinds of record");
    let seen = shelves.entry(row.shelf.clone()).or_default();
    if row.number == 0 {
        let last_number = serde_json::from_str(row.body.get())?;
        ensure!((seen.last_number..=MAX_COUNT).contains(&last_number), "the last number is out of range");
        seen.last_number = last_number;
        return Ok(Some(StoredDocument { body: to_raw_value(&last_number)?, due_ms: None, ..row }));
    }
    seen.count += 1;
    admit(&Record { shelf: &row.shelf, number: row.number, row: &row, seen, projects }).map(Some)
}
