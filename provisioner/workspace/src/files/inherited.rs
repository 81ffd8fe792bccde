//! A fork's first wake writes the files that it began with. They are not new for that.

use std::time::SystemTime;

use anyhow::Result;
use napbox_history::{Kind, Manifest, Timeline, WORKDIR};
use napbox_shared::tracking::Entry;

use crate::FileInfo;
use crate::coverage::within;

/// Leaves in `entries` those that are not as they were in the fork's source before `since`. This blocks.
pub fn leave_out(timeline: &Timeline, entries: &mut Vec<FileInfo>, since: SystemTime) -> Result<()> {
    let base =
        timeline.lines()?.into_iter().find(|line| line.checkpoint.as_ref().is_some_and(|it| it.kind == Kind::Base));
    let Some(base) = base else { return Ok(()) };
    let objects = &timeline.store.objects;
    let manifest = Manifest::load(objects, base.manifest)?;
    entries.retain(|file| {
        let inherited = manifest.get(objects, &within(WORKDIR, file.path.as_ref())).ok().flatten();
        let is_as_then = |it: &Entry| it.kind().is_file() && (it.size, it.modified()) == (file.size, file.modified);
        !inherited.is_some_and(|it| it.changed() < since && is_as_then(&it))
    });
    Ok(())
}
