//! The bounded event log of each workspace.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use rusqlite::{OptionalExtension, Row};
use scopeguard::ScopeGuard;
use serde::Serialize;

use super::{Shared, Store, WorkspaceStore};
use crate::Invalidates;

/// The limit is per kind, so that many calls do not evict the wake before them.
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
    /// Microseconds since the Unix epoch.
    pub began_us: i64,
    pub took_us: i64,
}

impl Store {
    /// Events are written in batches, so that no call waits for the disk. Once a batch is full, an event is dropped
    /// unless it `is_essential`.
    pub fn note_event(&self, event: Event, is_essential: bool) {
        let mut events = self.0.unstored_events.lock();
        if is_essential || events.len() < MAX_BATCH {
            events.push(event);
        }
        let is_first = events.len() == 1;
        drop(events);
        if is_first && let Ok(runtime) = tokio::runtime::Handle::try_current() {
            // Runtime shutdown drops this task, and the guard then still stores the last batch.
            let store = scopeguard::guard(self.clone(), |store| store.0.store_events());
            runtime.spawn(async move {
                tokio::time::sleep(BATCH_DELAY).await;
                store.on_writer(Shared::store_events).await.ok();
                ScopeGuard::into_inner(store);
            });
        }
    }

    /// The events of all workspaces, newest first.
    pub async fn latest_events(&self, limit: u32) -> Result<Vec<Event>> {
        let select = format!("{SELECT} (SELECT * FROM events ORDER BY serial DESC LIMIT ?1) ORDER BY began_us DESC");
        self.read(move |database| database.prepare_cached(&select)?.query_map([limit], event_from)?.collect()).await
    }
}

impl WorkspaceStore {
    /// All stored events, newest first.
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
    /// Writes the batch, skipping workspaces without a record so that it creates nothing for them. This blocks.
    pub(crate) fn store_events(&self) {
        let events = std::mem::take(&mut *self.unstored_events.lock());
        if events.is_empty() || self.database.is_absent() {
            return;
        }
        // An event that ended before the record was created belongs to a destroyed workspace with the same id.
        let insert = "INSERT INTO events (workspace, kind, subject, outcome, began_us, took_us)
                      SELECT id, ?2, ?3, ?4, ?5, ?6 FROM workspaces WHERE id = ?1 AND created_ms <= (?5 + ?6) / 1000";
        let trim = "DELETE FROM events WHERE serial IN
                    (SELECT serial FROM events WHERE workspace = ?1 AND kind = ?2 ORDER BY serial DESC LIMIT -1 OFFSET ?3)";
        let trim_all = "DELETE FROM events WHERE serial <= (SELECT max(serial) FROM events) - ?1";
        // Skip events that the trim would delete immediately.
        let mut grown = HashMap::<_, u32>::new();
        let mut kept = Vec::new();
        for event in events.iter().rev() {
            let later = grown.entry((&event.workspace, &event.kind)).or_default();
            kept.extend((*later < KEPT_OF_EACH_KIND).then_some(event));
            *later += 1;
        }
        let stored = self.database.write(&Invalidates::Nothing, |database| {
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
