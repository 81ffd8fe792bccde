//! What a watcher watches, and the size and time of each such file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use napbox_base::{Error, ErrorKind, blocking};
use napbox_workspace::{Owner, Workspace};
use serde::{Deserialize, Serialize};

use crate::checked_text;
use crate::files::{self, FoundFile, Stamp};
use crate::projects::ProjectFolder;

const MAX_PATTERNS: usize = 20;
const MAX_FILES: usize = 10_000;
const MAX_SEEN: usize = 100_000;
/// Dependencies and caches. Such a folder is still watched if it is the watcher's own path.
#[rustfmt::skip]
const SKIPPED_FOLDERS: &[&str] = &[
    ".git", ".napbox", ".screens", ".deps", ".venv", "venv", "node_modules", "__pycache__", ".mypy_cache",
    ".pytest_cache", "target",
];

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// A project of the workbench, in which `path` then lies.
    pub project: Option<String>,
    /// The owner of `project`.
    pub projects: Owner,
    pub path: String,
    pub patterns: Vec<String>,
    pub recursive: bool,
}

impl Target {
    /// As [`scan`](Self::scan), but a path that has gone has no files.
    pub async fn scan_if_present(&self, workspace: &Workspace) -> Result<BTreeMap<String, Stamp>> {
        self.scan(workspace).await.or_else(|error| if is_missing(&error) { Ok(BTreeMap::new()) } else { Err(error) })
    }

    /// The files that match, by their paths from the watched folder. Links beneath it are not followed.
    pub async fn scan(&self, workspace: &Workspace) -> Result<BTreeMap<String, Stamp>> {
        let patterns = self.patterns()?;
        let project = match &self.project {
            Some(name) => Some(Arc::new(ProjectFolder::open(workspace, self.projects, name).await?)),
            None => None,
        };
        let mut found = BTreeMap::new();
        let mut folders = vec![String::new()];
        let mut seen = 0;
        while let Some(folder) = folders.pop() {
            let entries = match self.entries(workspace, project.clone(), &folder).await {
                Err(error) if !folder.is_empty() && is_missing(&error) => continue,
                entries => entries?,
            };
            seen += entries.len();
            for FoundFile { name, is_folder, stamp } in entries {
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
            let pattern = checked_text("a pattern", pattern, 200)?;
            let whole =
                if pattern.contains('/') { pattern.trim_start_matches("./").into() } else { format!("**/{pattern}") };
            let glob = GlobBuilder::new(&whole).literal_separator(true).build();
            set.add(glob.with_context(|| format!("{pattern:?} is no pattern such as \"*.py\" or \"src/**/*.rs\""))?);
        }
        Ok(set.build()?)
    }

    async fn entries(
        &self,
        workspace: &Workspace,
        project: Option<Arc<ProjectFolder>>,
        folder: &str,
    ) -> Result<Vec<FoundFile>> {
        let path: PathBuf = Path::new(&self.path).join(folder).components().collect();
        if let Some(project) = project {
            return blocking(move || project.entries(&path, MAX_SEEN + 1)).await;
        }
        // As for the agent's other tools, a relative path starts at the user's project if there is one.
        let start = workspace.config().sandbox.project.clone().unwrap_or_default();
        Ok(files::entries(workspace, &start.join(path).to_string_lossy(), MAX_SEEN + 1).await?)
    }
}

fn is_missing(error: &anyhow::Error) -> bool {
    error.downcast_ref().map(Error::kind) == Some(ErrorKind::NotFound)
}
