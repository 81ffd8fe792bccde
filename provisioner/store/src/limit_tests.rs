//! What the records keep, each at its edge.

use tempfile::TempDir;

use crate::{Event, Invalidates, Store, UsageSpan, WorkspaceStore};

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

#[tokio::test]
async fn the_timeline_keeps_200_events_of_a_kind_and_100_000_in_all() {
    let (_folder, own) = open().await;
    let oldest_after = async |count: usize, kind: &str| {
        for _ in 0..count {
            let event = Event { workspace: "a".into(), kind: kind.into(), began_us: i64::MAX / 2, ..Event::default() };
            own.store.note_event(event, true);
        }
        own.store.on_writer(|shared| shared.store_events()).await.unwrap();
        number(&own.store, "SELECT min(serial) FROM events").await
    };
    assert_eq!([oldest_after(200, "call").await, oldest_after(1, "wake").await], [1, 1]);
    assert_eq!(oldest_after(1, "call").await, 2);
    execute(&own.store, "UPDATE events SET serial = 100000 WHERE serial = 202").await;
    assert_eq!([oldest_after(1, "wake").await, oldest_after(1, "wake").await], [2, 3]);
}

#[tokio::test]
async fn shared_catalogues_have_64_mib() {
    let (_folder, own) = open().await;
    for (digest, bytes, is_first_kept) in [("first", 1, true), ("large", (64 << 20) - 1, true), ("more", 1, false)] {
        own.save_catalogue_for_alike(digest, "x".repeat(bytes)).await.unwrap();
        assert_eq!(own.catalogue_of_alike("first").await.unwrap().is_some(), is_first_kept);
    }
}
