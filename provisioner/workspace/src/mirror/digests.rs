//! The digests of the host's copy. A journal says which to compute again, whichever process made the change.
//!
//! Only napbox writes to these files, and never through a hard link or a memory map. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use napbox_shared::journal::{Journal, Priority, Seen};
use napbox_shared::tree::{self, Digest, Limits, open_parent};

use super::scope::{Scope, is_offload};

pub struct HostDigests {
    workdir: PathBuf,
    journal: Journal,
    known: BTreeMap<String, Digest>,
    /// Outlasts a failure, since the journal reports each change once.
    due: BTreeSet<String>,
}

impl HostDigests {
    pub fn new(workdir: &Path, quota_dir: &Path) -> Self {
        let journal = Journal::watching(&[workdir.into()], &[], quota_dir, Priority::Low);
        Self { workdir: workdir.into(), journal, known: BTreeMap::new(), due: BTreeSet::new() }
    }

    /// The digest of each mirrored path that exists.
    pub fn present(&mut self, scope: &Scope) -> Result<BTreeMap<String, Digest>> {
        self.journal.read_in_detail(&[], |path, seen| {
            let Ok(path) = path.strip_prefix(&self.workdir) else { return };
            self.due.extend(scope.mirrored_path_of(path));
            if seen == Seen::ScanStart {
                // The scan does not report what has gone from the folder.
                self.due.extend(self.known.keys().filter(|known| Path::new(known).starts_with(path)).cloned());
            }
        });
        while let Some(path) = self.due.first().cloned() {
            let whole = self.workdir.join(&path);
            let is_mirrored = !is_offload(&path) || whole.symlink_metadata().is_ok_and(|found| found.is_file());
            let digest = if is_mirrored { digest_of(&whole)? } else { None };
            self.due.remove(&path);
            self.known.remove(&path);
            self.known.extend(digest.map(|digest| (path, digest)));
        }
        Ok(self.known.clone())
    }
}

pub fn digest_of(path: &Path) -> Result<Option<Digest>> {
    let Ok((parent, name)) = open_parent(path) else { return Ok(None) };
    Ok(tree::digest(&parent, name, Limits { bytes: u64::MAX, ..Limits::OF_A_WORKSPACE })?)
}
