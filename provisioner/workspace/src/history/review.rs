//! What the timeline asks of the history. It takes no new look at the files, so watching makes no checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use napbox_history::{Checkpoint, Kind, Timeline, git_folder_of};
use napbox_shared::tracking::Change;

use super::History;

const SEARCH_TIMEOUT: Duration = Duration::from_secs(3);

impl History {
    /// The ids of the checkpoints of changes that are still kept.
    pub async fn kept(&self) -> Result<BTreeSet<i64>> {
        let timeline = self.site.timeline();
        self.site.blocking(move || Ok(checkpoints_of_changes(&timeline)?.into_keys().collect())).await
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
