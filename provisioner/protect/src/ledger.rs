//! The approved version of each protected file, for as long as a sandbox can reach it.
//!
//! All guards share it, so two sandboxes in one project never undo each other's repairs. It is only used under the
//! [`Registry`](crate::registry::Registry)'s lock. Nothing is synced, since it is obsolete after a reboot.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use napbox_shared::atomic::Draft;
use napbox_shared::disk::if_present;
use napbox_shared::sha256_hex;
use serde::{Deserialize, Serialize};

use crate::Content;
use crate::content::stored_path;
use crate::verdict::Kind;

/// The first line of an entry. The second is its content.
#[derive(Clone, Serialize, Deserialize)]
pub struct Approved {
    #[serde(with = "stored_path")]
    pub path: PathBuf,
    pub kind: Kind,
    #[serde(with = "stored_path")]
    pub owner: PathBuf,
    pub digest: String,
    /// The object name of the version that the user had staged, if that differs.
    pub staged: Option<String>,
}

pub struct Ledger(pub PathBuf);

impl Ledger {
    pub fn get(&self, path: &Path) -> Result<Option<(Approved, Content)>> {
        let file = self.file_of(path);
        let read = || {
            let Some(text) = if_present(fs::read_to_string(&file))? else { return Ok(None) };
            let (approved, content) = text.split_once('\n').unwrap_or_default();
            anyhow::Ok(Some((serde_json::from_str(approved)?, serde_json::from_str(content)?)))
        };
        read().with_context(|| format!("cannot read {}", file.display()))
    }

    pub fn put(&self, approved: &Approved, content: &Content) -> Result<()> {
        let file = self.file_of(&approved.path);
        let text = format!("{}\n{}", serde_json::to_string(approved)?, serde_json::to_string(content)?);
        let write = || {
            let draft = Draft::beside(&file)?;
            draft.file().write_all(text.as_bytes())?;
            draft.replace_unsynced()
        };
        write().with_context(|| format!("cannot write {}", file.display()))
    }

    pub fn remove(&self, path: &Path) {
        fs::remove_file(self.file_of(path)).ok();
    }

    /// Removes the entries that are not `wanted`, and returns the others.
    pub fn retain(&self, wanted: impl Fn(&Path) -> bool) -> Vec<Approved> {
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path());
        let keep = |file: PathBuf| {
            let line = File::open(&file).ok().and_then(|opened| BufReader::new(opened).lines().next()?.ok());
            let approved = line.and_then(|line| serde_json::from_str::<Approved>(&line).ok());
            approved.filter(|approved| wanted(&approved.path)).or_else(|| fs::remove_file(&file).ok().and(None))
        };
        files.filter_map(keep).collect()
    }

    fn file_of(&self, path: &Path) -> PathBuf {
        self.0.join(sha256_hex(path.as_os_str().as_encoded_bytes()))
    }
}
