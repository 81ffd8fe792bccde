//! File watchers. Each keeps a snapshot and compares it on demand, so it needs neither a sandbox nor a running napbox.

mod filter;
mod listings;
mod root;
mod scan;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use napbox_base::{blocking, now_ms};
use napbox_store::{Document, Documents, StoredDocument};
use napbox_workspace::Workspace;
use serde::{Deserialize, Serialize};

use crate::export_record::Record;
use crate::files::{Stamp, is_unchanged};
use crate::{checked_text, documents};
use root::Root;
pub use scan::Target;

const WATCHERS: &str = "watchers";
const SNAPSHOTS: &str = "watch-snapshots";
const CHANGES: &str = "watch-changes";
pub const SHELVES: [&str; 3] = [WATCHERS, SNAPSHOTS, CHANGES];
const MAX_WATCHERS: u32 = 20;
const KEPT_CHANGES: u32 = 1000;
const PAGE: u32 = 200;

#[derive(Clone, Serialize, Deserialize)]
pub struct Watcher {
    id: u32,
    label: Option<String>,
    #[serde(flatten)]
    target: Target,
    files: usize,
    /// Why the last scan failed. The snapshot is then kept, so the next successful scan misses nothing.
    problem: Option<String>,
}

/// A watcher as the dashboard shows it.
#[derive(Serialize)]
pub struct Located {
    #[serde(flatten)]
    watcher: Watcher,
    /// `None` while it is not known.
    root: Option<Root>,
}

#[derive(Serialize, Deserialize)]
struct Snapshot {
    revision: u64,
    files: BTreeMap<String, Stamp>,
    /// `None` after an import, and in the records of 0.1.0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    root: Option<Root>,
}

/// Who has asked for the changes.
#[derive(Clone, Copy, PartialEq)]
enum Asker {
    Agent,
    /// It may run with the settings of any other workspace.
    Dashboard,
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
    let root = target.root(workspace, None).await?;
    let files = target.scan(workspace, &root).await?;
    documents::change(workspace, move |documents| {
        let cursor = documents.last_number(CHANGES)?;
        let watchers: Vec<Watcher> = documents.all(WATCHERS)?;
        for same in watchers.into_iter().filter(|watcher| watcher.target == target) {
            let own = documents.get::<Snapshot>(SNAPSHOTS, same.id)?.and_then(|snapshot| snapshot.root);
            if own.is_none_or(|own| own == root) {
                return Ok((same, cursor));
            }
        }
        ensure!(
            documents.count(WATCHERS)? < MAX_WATCHERS,
            "this workspace has its {MAX_WATCHERS} watchers; remove one"
        );
        let watcher = Watcher { id: documents.new_number(WATCHERS)?, label, target, files: files.len(), problem: None };
        documents.put(WATCHERS, watcher.id, &watcher)?;
        documents.put(SNAPSHOTS, watcher.id, &Snapshot { revision: 0, files, root: Some(root) })?;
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
    let problem = |Located { watcher, .. }| Some(format!("watcher {}: {}", watcher.id, watcher.problem?));
    let problems = compare_all(workspace, Asker::Agent).await?.into_iter().filter_map(problem).collect();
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

/// Scans the files for the dashboard. Returns the watchers and the latest changes, newest first.
pub async fn latest_changes(workspace: &Workspace) -> Result<(Vec<Located>, Vec<Change>)> {
    let watchers = compare_all(workspace, Asker::Dashboard).await?;
    Ok((watchers, documents::read(workspace, move |documents| documents.latest(CHANGES, PAGE)).await?))
}

/// Prepares a record for export or import. Watchers scan only on request, so they need no pausing.
pub fn sanitize(record: &Record<'_>) -> Result<StoredDocument> {
    match record.shelf {
        WATCHERS => record.rewrite(MAX_WATCHERS, |watcher: &mut Watcher| {
            record.restrict_owner(&mut watcher.target.projects);
            record.check_id(watcher.id)
        }),
        SNAPSHOTS => record.rewrite(MAX_WATCHERS, |snapshot: &mut Snapshot| {
            // Its folders are those of one host.
            (snapshot.revision, snapshot.root) = (0, None);
            Ok(())
        }),
        _ => record.rewrite(KEPT_CHANGES, |change: &mut Change| record.check_id(change.seq)),
    }
}

/// Returns the watchers as they are then.
async fn compare_all(workspace: &Workspace, asker: Asker) -> Result<Vec<Located>> {
    let mut all = Vec::new();
    for watcher in list(workspace).await? {
        let mut located = Located { watcher, root: None };
        compare(workspace, &mut located, asker).await?;
        all.push(located);
    }
    Ok(all)
}

async fn compare(workspace: &Workspace, Located { watcher, root }: &mut Located, asker: Asker) -> Result<()> {
    let id = watcher.id;
    let snapshot_of = move |documents: &Documents<'_>| documents.get::<Snapshot>(SNAPSHOTS, id);
    let Some(before) = documents::read(workspace, snapshot_of).await? else { return Ok(()) };
    root.clone_from(&before.root);
    let (after, problem) = match look(workspace, &watcher.target, &before, asker).await {
        Ok(Ok(after)) => (Some(after).filter(|after| after.files != before.files || after.root != before.root), None),
        Ok(Err(elsewhere)) => {
            // Not stored, since it is a problem of this process alone.
            watcher.problem = Some(elsewhere);
            return Ok(());
        }
        Err(error) => (None, Some(format!("{error:#}"))),
    };
    if after.is_none() && problem == watcher.problem {
        return Ok(());
    }
    watcher.problem = problem;
    watcher.files = after.as_ref().map_or(watcher.files, |after| after.files.len());
    let watcher = watcher.clone();
    documents::change(workspace, move |documents| {
        // A concurrent scan has already recorded the changes.
        if snapshot_of(documents)?.is_none_or(|present| present.revision != before.revision) {
            return Ok(());
        }
        if let Some(after) = after {
            record_differences(documents, id, &before.files, &after.files)?;
            documents.put(SNAPSHOTS, id, &after)?;
        }
        documents.put(WATCHERS, id, &watcher)
    })
    .await
}

/// The snapshot that follows `before`. The inner error says why this process would look at other folders.
async fn look(
    workspace: &Workspace,
    target: &Target,
    before: &Snapshot,
    asker: Asker,
) -> Result<Result<Snapshot, String>> {
    let root = target.root(workspace, before.root.as_ref()).await?;
    if let Some(own) = before.root.clone().filter(|own| *own != root) {
        // A relative path would start in the workdir from then on, even once the user's project is back.
        let lacks_project = target.project.is_none() && root.start.is_none();
        let (present, project) = (root.clone(), own.start.clone().filter(|_| lacks_project));
        if let Some(folder) = blocking(move || Ok(project.or_else(|| own.folder_missing_from(&present)))).await? {
            return Ok(Err(format!(
                "it watches {folder}, which this napbox was not given; ask one that was, or remove the watcher"
            )));
        }
    }
    let files = target.scan_if_present(workspace, &root).await?;
    let takes_new_root = target.project.is_none() && before.root.as_ref().is_none_or(|own| own.start != root.start);
    let is_known = |(path, now): (&String, &Stamp)| before.files.get(path).is_some_and(|old| is_unchanged(old, now));
    if takes_new_root && asker == Asker::Dashboard && !files.iter().any(is_known) {
        return Ok(Err("its folder is not known until the agent next asks for `changes`".into()));
    }
    Ok(Ok(Snapshot { revision: before.revision + 1, files, root: Some(root) }))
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
