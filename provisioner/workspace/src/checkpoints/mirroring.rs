//! Keeps the mirror at least as new as the history, since lost storage gets its skills and context files from the mirror.

use std::io;
use std::sync::Arc;

use napbox_base::block_on;
use napbox_shared::tracking::{BString, Change, ContentSink, ContentSource, Folders, Updates};

use super::stored::{is_mirrored, mirrored_both_ways};
use crate::mirror::Direction;
use crate::{Remote, Site};

/// A remote sandbox's folders. A look that finds a skill or a context file changed also syncs the mirror.
pub struct MirroringFolders {
    folders: Box<dyn Folders>,
    mirrored: Vec<BString>,
    remote: Arc<Remote>,
}

impl MirroringFolders {
    pub fn new(folders: Box<dyn Folders>, site: &Site, remote: Arc<Remote>) -> Self {
        Self { folders, mirrored: mirrored_both_ways(site), remote }
    }
}

impl Folders for MirroringFolders {
    fn is_quiet(&self) -> bool {
        self.folders.is_quiet()
    }

    fn rescan(&mut self) {
        self.folders.rescan();
    }

    fn look(&mut self, wanted: &[BString], store: &mut dyn ContentSink) -> io::Result<Updates> {
        let updates = self.folders.look(wanted, store)?;
        if updates.keys().any(|path| is_mirrored(&self.mirrored, path))
            && let Err(error) = block_on(self.remote.sync_if_awake(Direction::Both))
        {
            tracing::warn!("{error:#}");
        }
        Ok(updates)
    }

    fn apply(
        &mut self,
        changes: &[Change],
        keeps_times: bool,
        from: &mut dyn ContentSource,
    ) -> io::Result<Vec<BString>> {
        self.folders.apply(changes, keeps_times, from)
    }

    fn reason_for_scanning(&self) -> Option<&'static str> {
        self.folders.reason_for_scanning()
    }
}
