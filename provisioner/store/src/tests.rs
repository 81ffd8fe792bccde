use std::time::Duration;

use futures::FutureExt;
use rusqlite::Connection;
use tempfile::TempDir;

use crate::{Event, EventSource, LinkRecord, LinkTarget, Store, UsageQuery, UsageSpan, WorkspaceStore};

impl EventSource for Event {
    fn event(&self) -> Event {
        self.clone()
    }
}

/// Two stores in one folder stand for two processes: each has its own connections.
fn open(folder: &TempDir, id: &str) -> WorkspaceStore {
    Store::new(folder.path().into(), None).of(&id.parse().unwrap())
}

async fn set_owner(store: &WorkspaceStore, owner: &'static str) {
    store.edit_settings(|settings| Ok(settings.owner.replace(owner.into()))).await.unwrap();
}

async fn owner(store: &WorkspaceStore) -> Option<String> {
    store.settings().await.unwrap().owner.clone()
}

/// Whether `settings` returns while the reader thread is blocked.
fn is_cached(store: &WorkspaceStore) -> bool {
    let (_release, held) = std::sync::mpsc::channel::<()>();
    store.store.read(move |_| Ok(held.recv().ok())).now_or_never();
    store.settings().now_or_never().is_some()
}

#[tokio::test]
async fn reading_creates_nothing() {
    let folder = TempDir::new().unwrap();
    assert_eq!(owner(&open(&folder, "a")).await, None);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn an_answer_is_kept_until_its_workspace_changes() {
    let folder = TempDir::new().unwrap();
    let own = open(&folder, "a");
    own.record_use().await.unwrap();
    set_owner(&own, "ann").await;
    assert!(!is_cached(&own));
    owner(&own).await;
    assert!(is_cached(&own));

    set_owner(&own.store.of(&"b".parse().unwrap()), "bob").await;
    let event = Event { workspace: "a".into(), began_us: i64::MAX / 2, ..Event::default() };
    own.store.note_event("a", event.began_us, std::sync::Arc::new(event), true);
    own.store.flush_events().await.unwrap();
    assert_eq!(own.count_events().await.unwrap().all, 1);
    assert!(is_cached(&own));

    set_owner(&own.store.of(own.id()), "amy").await;
    assert_eq!(owner(&own).await.unwrap(), "amy");
}

#[tokio::test]
async fn another_connections_change_holds_at_once_even_behind_an_own_write() {
    let folder = TempDir::new().unwrap();
    let [own, other] = ["a", "a"].map(|id| open(&folder, id));
    let neighbour = own.store.of(&"b".parse().unwrap());
    for (round, name) in ["ann", "bob", "amy", "bea"].into_iter().enumerate() {
        set_owner(&other, name).await;
        if round % 2 == 1 {
            set_owner(&neighbour, name).await;
        }
        assert_eq!(owner(&own).await.unwrap(), name);
        assert_eq!(owner(&own).await.unwrap(), name);
    }
}

#[tokio::test]
async fn a_token_stops_working_whoever_revokes_it() {
    let folder = TempDir::new().unwrap();
    let [own, other] = ["a", "a"].map(|id| open(&folder, id));
    for (revoker, by_destroying) in [(&own, false), (&other, false), (&own, true), (&other, true)] {
        own.add_token("digest".into(), Default::default(), 9).await.unwrap();
        assert!(own.store.workspace_of_token("digest").await.unwrap().is_some());
        if by_destroying { revoker.forget().await } else { revoker.forget_tokens(None).await.map(drop) }.unwrap();
        assert!(own.store.workspace_of_token("digest").await.unwrap().is_none());
    }
}

#[tokio::test]
async fn reads_and_the_runtime_go_on_while_a_write_waits_for_the_lock() {
    let folder = TempDir::new().unwrap();
    let own = open(&folder, "a");
    own.record_use().await.unwrap();
    set_owner(&own, "ann").await;
    let other = Connection::open(folder.path().join("napbox.db")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let meanwhile = async {
        tokio::time::sleep(Duration::from_millis(20)).await;
        assert_eq!(owner(&own).await.unwrap(), "ann");
        assert_eq!(own.read_documents(|documents| documents.count("plans")).await.unwrap(), 0);
        other.execute_batch("COMMIT").unwrap();
    };
    tokio::join!(set_owner(&own, "bob"), meanwhile);
    assert_eq!(owner(&own).await.unwrap(), "bob");
}

#[tokio::test]
async fn a_failed_change_of_documents_is_undone() {
    let folder = TempDir::new().unwrap();
    let own = open(&folder, "a");
    own.record_use().await.unwrap();
    let failing =
        own.change_documents(|documents| documents.new_number("plans").and(Err::<(), _>(anyhow::anyhow!("no"))));
    assert_eq!(failing.await.unwrap_err().to_string(), "no");
    assert_eq!(own.change_documents(|documents| documents.new_number("plans")).await.unwrap(), 1);
}

#[tokio::test]
async fn usage_has_few_rows_an_hour_and_forgets_old_ones() {
    const DAY_MS: i64 = 86_400_000;
    let folder = TempDir::new().unwrap();
    let store = open(&folder, "a").store;
    let wake = async |id: &str, began_ms| {
        let span = UsageSpan { began_ms, ended_ms: began_ms + 10, wakes: 1, awake_ms: 10, cpu_ms: 4, bytes: None };
        store.record_usage(id.into(), span).await.unwrap();
    };
    let rows = async || {
        store.read(|it| it.query_row("SELECT count(*) FROM usage", [], |row| row.get::<_, u32>(0))).await.unwrap()
    };
    for number in 0..100 {
        wake("a", 20 * number).await;
    }
    let query = UsageQuery { workspace: None, owner: None, since_ms: 0, until_ms: i64::MAX, after: String::new() };
    let sum = store.usage(query).await.unwrap().remove(0);
    assert_eq!((rows().await, sum.wakes, sum.awake_ms, sum.cpu_ms), (16, 100, 1000.0, 400.0));
    wake("a", 399 * DAY_MS).await;
    assert_eq!(rows().await, 17);
    wake("b", 401 * DAY_MS).await;
    assert_eq!(rows().await, 2);
}

#[tokio::test]
async fn a_new_link_displaces_only_its_makers() {
    let folder = TempDir::new().unwrap();
    let own = open(&folder, "a");
    own.record_use().await.unwrap();
    own.add_token("token".into(), Default::default(), 1).await.unwrap();
    let makers = [("operator's", None), ("old", Some("token")), ("new", Some("token")), ("late", Some("revoked"))];
    for (digest, token) in makers {
        let (digest, workspace, token) = (digest.into(), own.id().clone(), token.map(Into::into));
        let target = LinkTarget::Port(80);
        let link = LinkRecord { digest, workspace, target, expires_ms: i64::MAX, token, only_reads: false };
        own.add_link(link, 1, 1).await.unwrap();
    }
    for (digest, lasts) in [("operator's", true), ("old", false), ("new", true), ("late", false)] {
        assert_eq!(own.store.link(digest).await.unwrap().is_some(), lasts, "{digest}");
    }
}
