//! What the timeline asks of the history. It takes no new look at the files.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use napbox_history::{Checkpoint, Kind, Timeline, git_folder_of};
use napbox_shared::tracking::{BString, ByteSlice, Change};
use serde::Serialize;

use super::History;

const SEARCH_TIMEOUT: Duration = Duration::from_secs(3);

/// A checkpoint of changes that is still kept.
#[derive(Serialize)]
pub struct Kept {
    /// Empty for changes between calls.
    pub tool: String,
    pub subject: String,
    pub undone: Option<Undone>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Undone {
    Partly,
    Wholly,
}

impl History {
    /// By id. Only those from `oldest_shown` on say whether they were undone, since that takes work.
    pub async fn kept(&self, oldest_shown: i64) -> Result<BTreeMap<i64, Kept>> {
        let timeline = self.site.timeline();
        let reading = move || {
            let (mut kept, mut undone_paths) = (BTreeMap::new(), BTreeMap::<i64, BTreeSet<BString>>::new());
            // Newest first, since an undo that was itself undone does not count.
            for (id, checkpoint) in checkpoints_of_changes(&timeline)?.into_iter().rev() {
                let target =
                    checkpoint.subject.parse().ok().filter(|it| checkpoint.tool == "undo" && *it >= oldest_shown);
                let reversed = undone_paths.remove(&id);
                let mut left = BTreeSet::new();
                if target.is_some() || reversed.is_some() {
                    // A damaged checkpoint says so when it is opened.
                    let changes = checkpoint.changes(&timeline.store.objects).unwrap_or_default();
                    left.extend(changes.into_iter().map(|change| change.path));
                }
                let undone = reversed.map(|reversed| {
                    left.retain(|path| !reversed.contains(path));
                    // An undo leaves git's objects.
                    let is_object = |path: &BString| git_folder_of(path).is_some() && path.contains_str("/objects");
                    if left.iter().all(is_object) { Undone::Wholly } else { Undone::Partly }
                });
                if let Some(target) = target.filter(|_| undone != Some(Undone::Wholly)) {
                    undone_paths.entry(target).or_default().extend(left);
                }
                kept.insert(id, Kept { tool: checkpoint.tool, subject: checkpoint.subject, undone });
            }
            Ok(kept)
        };
        self.site.blocking(reading).await
    }

    /// Those of the checkpoints `ids` that changed a path with `text` in it, and whether there was time for all.
    pub async fn search_paths(&self, ids: Vec<i64>, text: &str) -> Result<(Vec<i64>, bool)> {
        let (timeline, names) = (self.site.timeline(), self.lifecycle.checkpoints.names().await?);
        let text = text.to_lowercase();
        let searching = move || {
            let (began, checkpoints) = (Instant::now(), checkpoints_of_changes(&timeline)?);
            let is_match = |Change { path, .. }: &Change| {
                git_folder_of(path).is_none() && names.show(path).to_lowercase().contains(&text)
            };
            let mut found = Vec::new();
            for (id, checkpoint) in ids.into_iter().filter_map(|id| Some((id, checkpoints.get(&id)?))) {
                if began.elapsed() > SEARCH_TIMEOUT {
                    return Ok((found, false));
                }
                found.extend(checkpoint.changes(&timeline.store.objects)?.iter().any(is_match).then_some(id));
            }
            Ok((found, true))
        };
        self.site.blocking(self.site.file_threads.turn_for(searching).await).await
    }
}

fn checkpoints_of_changes(timeline: &Timeline) -> Result<BTreeMap<i64, Checkpoint>> {
    let all = timeline.lines()?.into_iter().filter_map(|line| Some((line.number.cast_signed(), line.checkpoint?)));
    Ok(all.filter(|(_, checkpoint)| matches!(checkpoint.kind, Kind::Call | Kind::Background)).collect())
}
