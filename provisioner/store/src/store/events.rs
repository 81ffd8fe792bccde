//! The bounded record of what happened in each workspace.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use rusqlite::{OptionalExtension, Row};
use scopeguard::ScopeGuard;
use serde::Serialize;

use super::{Shared, Store, WorkspaceStore};
use crate::Outdates;

/// Counted for each kind, so that many calls do not push out the wake before them.
const KEPT_OF_EACH_KIND: u32 = 200;
const KEPT_IN_ALL: u32 = 100_000;
const BATCH_DELAY: Duration = Duration::from_millis(200);
const MAX_BATCH: usize = 4096;
const SELECT: &str = "SELECT workspace, kind, subject, outcome, began_us, took_us FROM";

#[derive(Default, Serialize)]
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
    /// Events reach the database in batches, so that no call waits for the disk. Past a full batch, only the
    /// `is_essential` are kept.
    pub fn note_event(&self, event: Event, is_essential: bool) {
        let mut events = self.0.unstored_events.lock();
        if is_essential || events.len() < MAX_BATCH {
            events.push(event);
        }
        let is_first = events.len() == 1;
        drop(events);
        if is_first && let Ok(runtime) = tokio::runtime::Handle::try_current() {
            // A runtime that ends drops its tasks, so the last batch is stored even then.
            let store = scopeguard::guard(self.clone(), |store| store.0.store_events());
            runtime.spawn(async move {
                tokio::time::sleep(BATCH_DELAY).await;
                store.on_writer(Shared::store_events).await.ok();
                ScopeGuard::into_inner(store);
            });
        }
    }

    /// Of all workspaces, the latest first.
    pub async fn latest_events(&self, limit: u32) -> Result<Vec<Event>> {
        let select = format!("{SELECT} (SELECT * FROM events ORDER BY serial DESC LIMIT ?1) ORDER BY began_us DESC");
        self.read(move |database| database.prepare_cached(&select)?.query_map([limit], event_from)?.collect()).await
    }
}

impl WorkspaceStore {
    /// All that are kept, the latest first.
    pub async fn events(&self) -> Result<Vec<Event>> {
        let select = format!("{SELECT} events WHERE workspace = ?1 ORDER BY began_us DESC");
        self.read(move |database, id| database.prepare_cached(&select)?.query_map([id], event_from)?.collect()).await
    }

    pub async fn last_event(&self, kind: &'static str) -> Result<Option<Event>> {
        let select = format!("{SELECT} events WHERE workspace = ?1 AND kind = ?2 ORDER BY serial DESC LIMIT 1");
        self.read(move |database, id| database.prepare_cached(&select)?.query_row([id, kind], event_from).optional())
            .await
    }
}

impl Shared {
    /// Keeps the events of workspaces that have a record, and so creates nothing for one that only talked. This blocks.
    pub(crate) fn store_events(&self) {
        let events = std::mem::take(&mut *self.unstored_events.lock());
        if events.is_empty() || self.database.is_unmade() {
            return;
        }
        // What ended before the record was made belongs to a destroyed workspace with the same id.
        let insert = "INSERT INTO events (workspace, kind, subject, outcome, began_us, took_us)
                      SELECT id, ?2, ?3, ?4, ?5, ?6 FROM workspaces WHERE id = ?1 AND created_ms <= (?5 + ?6) / 1000";
        let trim = "DELETE FROM events WHERE serial IN
                    (SELECT serial FROM events WHERE workspace = ?1 AND kind = ?2 ORDER BY serial DESC LIMIT -1 OFFSET ?3)";
        let trim_all = "DELETE FROM events WHERE serial <= (SELECT max(serial) FROM events) - ?1";
        // What would be trimmed at once is not inserted.
        let mut grown = HashMap::<_, u32>::new();
        let mut kept = Vec::new();
        for event in events.iter().rev() {
            let later = grown.entry((&event.workspace, &event.kind)).or_default();
            kept.extend((*later < KEPT_OF_EACH_KIND).then_some(event));
            *later += 1;
        }
        let stored = self.database.write(&Outdates::Nothing, |database| {
            let mut insert = database.prepare_cached(insert)?;
            for Event { workspace, kind, subject, outcome, began_us, took_us } in kept.into_iter().rev() {
                insert.execute((workspace, kind, subject, outcome, began_us, took_us))?;
            }
            for (workspace, kind) in grown.into_keys() {
                database.prepare_cached(trim)?.execute((workspace, kind, KEPT_OF_EACH_KIND))?;
            }
            database.prepare_cached(trim_all)?.execute([KEPT_IN_ALL]).map(drop)
        });
        if let Err(error) = stored {
            tracing::warn!("cannot record what happened: {error:#}");
        }
    }
}

fn event_from(row: &Row<'_>) -> rusqlite::Result<Event> {
    let (workspace, kind, subject, outcome, began_us, took_us) = row.try_into()?;
    Ok(Event { workspace, kind, subject, outcome, began_us, took_us })
}
