//! The bounded record of what happened in each workspace.

use std::collections::HashMap;

use anyhow::Result;
use napbox_shared::names::WorkspaceId;
use rusqlite::{OptionalExtension, Row};
use serde::Serialize;

use super::Store;

/// Counted for each kind, so that many calls do not push out the wake before them.
const KEPT_OF_EACH_KIND: u32 = 200;
const KEPT_IN_ALL: u32 = 100_000;

#[derive(Serialize)]
pub struct Event {
    pub workspace: String,
    pub kind: String,
    pub subject: String,
    pub outcome: String,
    /// Since 1970.
    pub began_us: i64,
    pub took_us: i64,
}

impl Store {
    /// Keeps the events of workspaces that have a record, and so creates nothing for one that only talked.
    pub fn add_events(&self, events: &[Event]) -> Result<()> {
        if events.is_empty() || self.database.is_unmade() {
            return Ok(());
        }
        // What ended before the record was made belongs to a destroyed workspace with the same id.
        let insert = "INSERT INTO events (workspace, kind, subject, outcome, began_us, took_us)
                      SELECT id, ?2, ?3, ?4, ?5, ?6 FROM workspaces WHERE id = ?1 AND created_ms <= (?5 + ?6) / 1000";
        let trim = "DELETE FROM events WHERE serial IN
                    (SELECT serial FROM events WHERE workspace = ?1 AND kind = ?2 ORDER BY serial DESC LIMIT -1 OFFSET ?3)";
        let trim_all = "DELETE FROM events WHERE serial <= (SELECT max(serial) FROM events) - ?1";
        // Calls wait for the database meanwhile, so what would be trimmed at once is not inserted.
        let (mut grown, mut kept) = (HashMap::<_, u32>::new(), Vec::new());
        for event in events.iter().rev() {
            let later = grown.entry((&event.workspace, &event.kind)).or_default();
            kept.extend((*later < KEPT_OF_EACH_KIND).then_some(event));
            *later += 1;
        }
        self.write_unsynced(|database| {
            let mut insert = database.prepare_cached(insert)?;
            for Event { workspace, kind, subject, outcome, began_us, took_us } in kept.into_iter().rev() {
                insert.execute((workspace, kind, subject, outcome, began_us, took_us))?;
            }
            for (workspace, kind) in grown.into_keys() {
                database.prepare_cached(trim)?.execute((workspace, kind, KEPT_OF_EACH_KIND))?;
            }
            database.prepare_cached(trim_all)?.execute([KEPT_IN_ALL]).map(drop)
        })
    }

    /// All that are kept of one workspace, the latest first.
    pub fn events(&self, id: &WorkspaceId) -> Result<Vec<Event>> {
        let select = "SELECT * FROM events WHERE workspace = ?1 ORDER BY began_us DESC";
        self.read(|database| database.prepare_cached(select)?.query_map([id.as_str()], event_from)?.collect())
    }

    /// Of all workspaces, the latest first.
    pub fn latest_events(&self, limit: u32) -> Result<Vec<Event>> {
        let select = "SELECT * FROM (SELECT * FROM events ORDER BY serial DESC LIMIT ?1) ORDER BY began_us DESC";
        self.read(|database| database.prepare_cached(select)?.query_map([limit], event_from)?.collect())
    }

    pub fn last_event(&self, id: &WorkspaceId, kind: &str) -> Result<Option<Event>> {
        let select = "SELECT * FROM events WHERE workspace = ?1 AND kind = ?2 ORDER BY serial DESC LIMIT 1";
        self.read(|database| database.prepare_cached(select)?.query_row([id.as_str(), kind], event_from).optional())
    }
}

fn event_from(row: &Row<'_>) -> rusqlite::Result<Event> {
    Ok(Event {
        workspace: row.get("workspace")?,
        kind: row.get("kind")?,
        subject: row.get("subject")?,
        outcome: row.get("outcome")?,
        began_us: row.get("began_us")?,
        took_us: row.get("took_us")?,
    })
}
