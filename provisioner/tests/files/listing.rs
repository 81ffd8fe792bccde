//! Listings, whole and of what changed.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use napbox::ErrorKind::{Invalid, NotFound};
use napbox::{FileKind, FileList, FileQuery};

use crate::{Site, assert_refused};

fn paths(list: &FileList) -> Vec<&str> {
    list.entries.iter().map(|entry| entry.path.as_str()).collect()
}

#[tokio::test]
async fn a_folder_is_listed_in_order_a_page_at_a_time() {
    let site = Site::new("[sandbox]\nmounts = ['data:ro']", &[("data/set", "")]).await;
    assert_eq!(paths(&site.workspace.list_files("", FileQuery::default()).await.unwrap()), ["data"]);
    for path in ["e", "b/inner", "a", "f", "c"] {
        site.upload(path, "123").await;
    }
    site.agent().sh("ln -s a g; mkfifo h");
    let (mut query, mut entries) = (FileQuery::default(), Vec::new());
    query.limit = Some(4);
    for is_last in [false, true] {
        let page = site.workspace.list_files(".", query.clone()).await.unwrap();
        assert_eq!((page.next.is_none(), page.incomplete), (is_last, false));
        entries.extend(page.entries.into_iter().map(|entry| (entry.path, entry.kind, entry.size)));
        query.after = page.next;
    }
    use FileKind::*;
    let kinds = [("a", File, 3), ("b", Folder, 0), ("c", File, 3), ("data", Folder, 0), ("e", File, 3), ("f", File, 3)];
    let expected = kinds.into_iter().chain([("g", Link, 0), ("h", Other, 0)]);
    assert_eq!(entries, expected.map(|(path, kind, size)| (path.into(), kind, size)).collect::<Vec<_>>());

    query.limit = Some(0);
    assert_refused(site.workspace.list_files("", query).await, Invalid, "limit");
    assert_refused(site.workspace.list_files("a", FileQuery::default()).await, Invalid, "not a folder");
    assert_refused(site.workspace.list_files("z", FileQuery::default()).await, NotFound, "\"z\"");
}

#[tokio::test]
async fn since_finds_what_the_agent_made_anywhere() {
    let site = Site::new("[sandbox]\nmounts = ['out']", &[("out/old", "")]).await;
    site.upload("deep/old", "").await;
    let mut agent = site.agent();
    agent.sh("true");
    let settled = SystemTime::now() + Duration::from_millis(1);
    let as_of = loop {
        let as_of = site.workspace.list_files("", FileQuery::default()).await.unwrap().as_of;
        if as_of > settled {
            break as_of;
        }
    };
    agent.sh("mkdir -p deep/er; touch deep/er/chart.png out/report; touch -d 1960-01-01 unpacked");
    site.workspace.offload_context("s", &["no work of the agent's"]).await.unwrap();
    let changed = site.workspace.list_files("", FileQuery::since(as_of)).await.unwrap();
    assert_eq!(paths(&changed), ["deep/er/chart.png", "out/report", "unpacked"]);
    assert_eq!(
        paths(&site.workspace.list_files("deep/", FileQuery::since(as_of)).await.unwrap()),
        ["deep/er/chart.png"]
    );

    let sent: FileList = serde_json::from_str(&serde_json::to_string(&changed).unwrap()).unwrap();
    assert_eq!(
        (sent.as_of, &sent.entries[0], sent.entries[2].modified),
        (changed.as_of, &changed.entries[0], UNIX_EPOCH)
    );
}

#[tokio::test]
async fn a_listing_says_when_it_leaves_something_out() {
    let site = Site::new("", &[]).await;
    site.upload(&format!("deep/{}file", "d/".repeat(100)), "").await;
    site.agent().sh(r"mkdir odd; touch odd/plain odd/$(printf '\377')");
    for (folder, expected) in [("deep", &[][..]), ("odd", &["odd/plain"])] {
        let list = site.workspace.list_files(folder, FileQuery::since(UNIX_EPOCH)).await.unwrap();
        assert_eq!((paths(&list).as_slice(), list.incomplete), (expected, true));
    }
}
