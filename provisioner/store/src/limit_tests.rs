//! What the records keep, each at its edge.

use std::sync::Arc;

use tempfile::TempDir;

use crate::{Event, EventSource, Invalidates, Store, UsageSpan, WorkspaceStore};

async fn open() -> (TempDir, WorkspaceStore) {
    let folder = TempDir::new().unwrap();
    let own = Store::new(folder.path().into(), None).of(&"a".parse().unwrap());
    own.record_use().await.unwrap();
    (folder, own)
}

async fn execute(store: &Store, sql: &'static str) {
    store.write(Invalidates::Nothing, false, move |database| database.execute_batch(sql)).await.unwrap();
}

async fn number(store: &Store, sql: &'static str) -> u32 {
    store.read(move |database| database.query_row(sql, [], |row| row.get(0))).await.unwrap()
}

/// Records a wake of one millisecond, and gives the serial number of the oldest record.
async fn oldest_after_wake(store: &Store, id: &str, began_ms: i64) -> u32 {
    let span = UsageSpan { began_ms, ended_ms: began_ms + 1, wakes: 1, awake_ms: 1, cpu_ms: 0, bytes: None };
    store.record_usage(id.into(), span).await.unwrap();
    number(store, "SELECT min(serial) FROM usage").await
}

#[tokio::test]
async fn usage_is_kept_for_400_days() {
    let (_folder, own) = open().await;
    for (id, began_ms, oldest) in [("a", 0, 1), ("b", 400 * 86_400_000 + 1, 1), ("c", 400 * 86_400_000 + 2, 2)] {
        assert_eq!(oldest_after_wake(&own.store, id, began_ms).await, oldest);
    }
}

#[tokio::test]
async fn usage_keeps_two_million_records() {
    let (_folder, own) = open().await;
    oldest_after_wake(&own.store, "a", 0).await;
    execute(&own.store, "INSERT INTO usage (serial, workspace_id, began_ms, ended_ms) VALUES (1999999, 'b', 0, 1)")
        .await;
    assert_eq!(oldest_after_wake(&own.store, "c", 0).await, 1);
    assert_eq!(oldest_after_wake(&own.store, "d", 0).await, 1_999_999);
}

struct Wake(i64);

impl EventSource for Wake {
    fn event(&self) -> Event {
        Event { workspace: "a".into(), kind: "wake".into(), began_us: self.0, ..Event::default() }
    }
}

#[tokio::test]
async fn the_timeline_keeps_1000_events_of_a_kind_other_than_calls() {
    let (_folder, own) = open().await;
    for (numbers, oldest) in [(0..1000, 1), (1000..1001, 2)] {
        for began_us in numbers.map(|number| i64::MAX / 2 + number) {
            own.store.note_event("a", began_us, Arc::new(Wake(began_us)), true);
        }
        own.store.flush_events().await.unwrap();
        assert_eq!(number(&own.store, "SELECT min(serial) FROM events").await, oldest);
    }
}

#[tokio::test]
async fn shared_catalogues_have_64_mib() {
    let (_folder, own) = open().await;
    for (digest, bytes, is_first_kept) in [("first", 1, true), ("large", (64 << 20) - 1, true), ("more", 1, false)] {
        own.save_catalogue_for_alike(digest, "x".repeat(bytes)).await.unwrap();
        assert_eq!(own.catalogue_of_alike("first").await.unwrap().is_some(), is_first_kept);
    }
}
