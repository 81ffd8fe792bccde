//! What a watcher watches, and the size and time of each such file.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};

use crate::companion::{bounded, files};
use crate::{Error, ErrorKind, FileKind, Workspace};

const MAX_PATTERNS: usize = 20;
const MAX_FILES: usize = 10_000;
const MAX_SEEN: usize = 100_000;
/// What tools fill with dependencies and caches. One that a watcher names as its path is watched.
const SKIPPED_FOLDERS: &[&str] = &[
    ".git",
    ".napbox",
    ".deps",
    ".venv",
    "venv",
    "node_modules",
    "__pycache__",
    ".mypy_cache",
    ".pytest_cache",
    "target",
];

/// A file's size, and when it was modified in nanoseconds.
pub type Stamp = (u64, u64);

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// A project of the workbench, in which `path` then lies.
    pub project: Option<String>,
    pub path: String,
    pub patterns: Vec<String>,
    pub recursive: bool,
}

pub struct Entry {
    pub name: String,
    pub is_folder: bool,
    pub stamp: Stamp,
}

impl Target {
    /// As [`scan`](Self::scan), but a path that has gone has no files.
    pub async fn scan_if_present(&self, workspace: &Workspace) -> Result<BTreeMap<String, Stamp>> {
        self.scan(workspace).await.or_else(|error| if is_missing(&error) { Ok(BTreeMap::new()) } else { Err(error) })
    }

    /// The files that match, by their paths from the watched folder. Links beneath it are not followed.
    pub async fn scan(&self, workspace: &Workspace) -> Result<BTreeMap<String, Stamp>> {
        let patterns = self.patterns()?;
        let (mut found, mut folders, mut seen) = (BTreeMap::new(), vec![String::new()], 0);
        while let Some(folder) = folders.pop() {
            let entries = match self.entries(workspace, &folder).await {
                Err(error) if !folder.is_empty() && is_missing(&error) => continue,
                entries => entries?,
            };
            seen += entries.len();
            for Entry { name, is_folder, stamp } in entries {
                let path = format!("{folder}{name}");
                if is_folder && self.recursive && !SKIPPED_FOLDERS.contains(&name.as_str()) {
                    folders.push(path + "/");
                } else if !is_folder && (patterns.is_empty() || patterns.is_match(&path)) {
                    found.insert(path, stamp);
                }
            }
            ensure!(
                found.len() <= MAX_FILES && seen <= MAX_SEEN,
                "{:?} has more than {MAX_FILES} files that match or {MAX_SEEN} in all; watch a folder in it, or give \
                 narrower patterns",
                self.path
            );
        }
        Ok(found)
    }

    /// A pattern without a slash is for a file's name, at any depth.
    fn patterns(&self) -> Result<GlobSet> {
        ensure!(self.patterns.len() <= MAX_PATTERNS, "a watcher may have {MAX_PATTERNS} patterns; merge some");
        let mut set = GlobSetBuilder::new();
        for pattern in &self.patterns {
            let pattern = bounded("a pattern", pattern, 200)?;
            let whole =
                if pattern.contains('/') { pattern.trim_start_matches("./").into() } else { format!("**/{pattern}") };
            let glob = GlobBuilder::new(&whole).literal_separator(true).build();
            set.add(glob.with_context(|| format!("{pattern:?} is no pattern such as \"*.py\" or \"src/**/*.rs\""))?);
        }
        Ok(set.build()?)
    }

    /// The files and folders in `folder`, which is empty or ends in a slash. A watched file is its own only entry.
    async fn entries(&self, workspace: &Workspace, folder: &str) -> Result<Vec<Entry>> {
        let path = std::path::Path::new(&self.path).join(folder).components().collect::<std::path::PathBuf>();
        // As for the agent's other tools, a relative path starts at the user's project if there is one.
        let start = workspace.provisioner().config().sandbox.project.clone().unwrap_or_default();
        let path = start.join(path).display().to_string();
        let entry = |info: &crate::FileInfo| Entry {
            name: info.path.rsplit('/').next().unwrap_or_default().into(),
            is_folder: info.kind == FileKind::Folder,
            stamp: stamp(info.size, info.modified),
        };
        if folder.is_empty()
            && let Some(file) = files::open(workspace, &path).await?
        {
            return Ok(vec![entry(file.info())]);
        }
        let (mut entries, mut after) = (Vec::new(), None);
        loop {
            let page = files::list(workspace, &path, after).await?;
            entries.extend(
                page.entries.iter().filter(|info| matches!(info.kind, FileKind::File | FileKind::Folder)).map(entry),
            );
            after = page.next;
            if after.is_none() || entries.len() > MAX_SEEN {
                return Ok(entries);
            }
        }
    }
}

pub fn stamp(size: u64, modified: SystemTime) -> Stamp {
    (size, modified.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64))
}

fn is_missing(error: &anyhow::Error) -> bool {
    error.downcast_ref().map(Error::kind) == Some(ErrorKind::NotFound)
}
