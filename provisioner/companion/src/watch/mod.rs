//! File watchers. Each keeps a snapshot and compares it on demand, so it needs neither a sandbox nor a running napbox.

mod scan;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use napbox_base::now_ms;
use napbox_store::{Document, Documents, StoredDocument};
use napbox_workspace::Workspace;
use serde::{Deserialize, Serialize};

use crate::export_record::Record;
use crate::files::{Stamp, is_unchanged};
use crate::{checked_text, documents};
pub use scan::Target;

const WATCHERS: &str = "watchers";
const SNAPSHOTS: &str = "watch-snapshots";
const CHANGES: &str = "watch-changes";
pub const SHELVES: [&str; 3] = [WATCHERS, SNAPSHOTS, CHANGES];
const MAX_WATCHERS: u32 = 20;
const KEPT_CHANGES: u32 = 1000;
const PAGE: u32 = 200;

#[derive(Serialize, Deserialize)]
pub struct Watcher {
    id: u32,
    label: Option<String>,
    #[serde(flatten)]
    target: Target,
    files: usize,
    /// Why the last scan failed. The snapshot is then kept, so the next successful scan misses nothing.
    problem: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Snapshot {
    revision: u64,
    files: BTreeMap<String, Stamp>,
}

#[derive(Serialize, Deserialize)]
pub struct Change {
    seq: u32,
    watch_id: u32,
    /// `added`, `modified` or `deleted`.
    event: String,
    /// From the watched folder.
    path: String,
    noticed_ms: i64,
}

#[derive(Serialize)]
pub struct Changes {
    pub events: Vec<Change>,
    cursor: u32,
    more: bool,
    /// Whether changes after the given cursor have been dropped.
    overflow: bool,
    problems: Vec<String>,
}

impl Document for Watcher {}
impl Document for Snapshot {}
impl Document for Change {}

/// Returns the new watcher, or an existing one with the same target, and the current cursor.
pub async fn add(workspace: &Workspace, target: Target, label: Option<String>) -> Result<(Watcher, u32)> {
    let label = label.filter(|label| !label.trim().is_empty());
    let label = label.map(|label| checked_text("`label`", &label, 200)).transpose()?;
    let files = target.scan(workspace).await?;
    documents::change(workspace, move |documents| {
        let cursor = documents.last_number(CHANGES)?;
        let watchers: Vec<Watcher> = documents.all(WATCHERS)?;
        if let Some(same) = watchers.into_iter().find(|watcher| watcher.target == target) {
            return Ok((same, cursor));
        }
        ensure!(
            documents.count(WATCHERS)? < MAX_WATCHERS,
            "this workspace has its {MAX_WATCHERS} watchers; remove one"
        );
        let watcher = Watcher { id: documents.new_number(WATCHERS)?, label, target, files: files.len(), problem: None };
        documents.put(WATCHERS, watcher.id, &watcher)?;
        documents.put(SNAPSHOTS, watcher.id, &Snapshot { revision: 0, files })?;
        Ok((watcher, cursor))
    })
    .await
}

/// Tells whether there was one.
pub async fn remove(workspace: &Workspace, id: u32) -> Result<bool> {
    documents::change(workspace, move |documents| {
        let existed = documents.get::<Watcher>(WATCHERS, id)?.is_some();
        documents.remove(WATCHERS, id)?;
        documents.remove(SNAPSHOTS, id).map(|()| existed)
    })
    .await
}

pub async fn list(workspace: &Workspace) -> Result<Vec<Watcher>> {
    documents::read(workspace, move |documents| documents.all(WATCHERS)).await
}

pub async fn count(workspace: &Workspace) -> Result<u32> {
    documents::read(workspace, move |documents| documents.count(WATCHERS)).await
}

/// Scans the files, and returns a page of the changes after `cursor`.
pub async fn changes(workspace: &Workspace, cursor: u32) -> Result<Changes> {
    compare_all(workspace).await?;
    let problem = |watcher: Watcher| Some(format!("watcher {}: {}", watcher.id, watcher.problem?));
    let problems = list(workspace).await?.into_iter().filter_map(problem).collect();
    documents::read(workspace, move |documents| {
        let last = documents.last_number(CHANGES)?;
        ensure!(cursor <= last, "the cursor {cursor} is past the last change, {last}; start again from 0");
        let events: Vec<Change> = documents.after(CHANGES, cursor, PAGE)?;
        let overflow = events.first().is_some_and(|first| first.seq > cursor + 1);
        let cursor = events.last().map_or(cursor, |event| event.seq);
        Ok(Changes { events, cursor, more: cursor < last, overflow, problems })
    })
    .await
}

/// Scans the files, and returns the latest changes, newest first.
pub async fn latest_changes(workspace: &Workspace) -> Result<Vec<Change>> {
    compare_all(workspace).await?;
    documents::read(workspace, move |documents| documents.latest(CHANGES, PAGE)).await
}

/// Prepares a record for export or import. Watchers scan only on request, so they need no pausing.
pub fn sanitize(record: &Record<'_>) -> Result<StoredDocument> {
    match record.shelf {
        WATCHERS => record.rewrite(MAX_WATCHERS, |watcher: &mut Watcher| {
            record.restrict_owner(&mut watcher.target.projects);
            record.check_id(watcher.id)
        }),
        SNAPSHOTS => record.rewrite(MAX_WATCHERS, |snapshot: &mut Snapshot| {
            snapshot.revision = 0;
            Ok(())
        }),
        _ => record.rewrite(KEPT_CHANGES, |change: &mut Change| record.check_id(change.seq)),
    }
}

async fn compare_all(workspace: &Workspace) -> Result<()> {
    for mut watcher in list(workspace).await? {
        let id = watcher.id;
        let snapshot_of = move |documents: &Documents<'_>| documents.get::<Snapshot>(SNAPSHOTS, id);
        let Some(before) = documents::read(workspace, snapshot_of).await? else { continue };
        let (files, problem) = match watcher.target.scan_if_present(workspace).await {
            Ok(files) => (Some(files).filter(|files| *files != before.files), None),
            Err(error) => (None, Some(format!("{error:#}"))),
        };
        if files.is_none() && problem == watcher.problem {
            continue;
        }
        watcher.problem = problem;
        documents::change(workspace, move |documents| {
            // A concurrent scan has already recorded the changes.
            if snapshot_of(documents)?.is_none_or(|present| present.revision != before.revision) {
                return Ok(());
            }
            if let Some(files) = files {
                record_differences(documents, watcher.id, &before.files, &files)?;
                watcher.files = files.len();
                documents.put(SNAPSHOTS, watcher.id, &Snapshot { revision: before.revision + 1, files })?;
            }
            documents.put(WATCHERS, watcher.id, &watcher)
        })
        .await?;
    }
    Ok(())
}

fn record_differences(
    documents: &Documents<'_>,
    watch_id: u32,
    before: &BTreeMap<String, Stamp>,
    now: &BTreeMap<String, Stamp>,
) -> Result<()> {
    let deleted = before.keys().filter(|path| !now.contains_key(*path)).map(|path| (path, "deleted"));
    let present = now.iter().filter_map(|(path, stamp)| match before.get(path) {
        None => Some((path, "added")),
        Some(old) => (!is_unchanged(old, stamp)).then_some((path, "modified")),
    });
    let noticed_ms = now_ms();
    for (path, event) in deleted.chain(present) {
        let make = |seq| Change { seq, watch_id, event: event.into(), path: path.clone(), noticed_ms };
        documents.append(CHANGES, KEPT_CHANGES, make)?;
    }
    Ok(())
}
