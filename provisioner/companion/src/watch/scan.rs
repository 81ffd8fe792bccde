//! What a watcher watches, and the size and time of each such file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use napbox_base::{Error, ErrorKind, blocking};
use napbox_workspace::{Owner, Workspace};
use serde::{Deserialize, Serialize};

use super::filter::Filter;
use super::listings::{Key, Listing};
use super::root::Root;
use crate::files::{self, FoundFile, Stamp};
use crate::projects::ProjectFolder;

const MAX_FILES: usize = 10_000;
const MAX_SEEN: usize = 100_000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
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
    /// Where its path leads in this process. A watcher whose `own` root is the workdir stays there.
    pub async fn root(&self, workspace: &Workspace, own: Option<&Root>) -> Result<Root> {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        if let Some(name) = &self.project {
            let folder = unless_missing(napbox_workbench::project_folder(workspace, self.projects, name).await)?;
            return Ok(Root { start: folder.as_deref().map(text), ..Root::default() });
        }
        // As for the agent's other tools, a relative path starts at the user's project if there is one.
        let is_in_project = Path::new(&self.path).is_relative() && own.is_none_or(|own| own.start.is_some());
        let start = workspace.config().sandbox.project.as_deref().filter(|_| is_in_project).map(text);
        let mut root = Root { start, ..Root::default() };
        let mounts = workspace.files.mounts_at(&self.whole_path(&root, "".as_ref())).await;
        root.mounts.extend(mounts.into_iter().map(|(name, source)| (name, text(&source))));
        Ok(root)
    }

    /// As [`scan`](Self::scan), but a path that has gone has no files.
    pub async fn scan_if_present(&self, workspace: &Workspace, root: &Root) -> Result<BTreeMap<String, Stamp>> {
        unless_missing(self.scan(workspace, root).await).map(Option::unwrap_or_default)
    }

    /// The files that match, by their paths from the watched folder. Links beneath it are not followed.
    pub async fn scan(&self, workspace: &Workspace, root: &Root) -> Result<BTreeMap<String, Stamp>> {
        let filter = Filter::new(&self.patterns, self.recursive)?;
        let project = match &self.project {
            Some(name) => Some(Arc::new(ProjectFolder::open(workspace, self.projects, name).await?)),
            None => None,
        };
        let key = self.key(workspace, root, project.clone(), filter.clone()).await?;
        let mut kept = match &key {
            Some(key) => key.listings().await?,
            None => None,
        };
        let mut unkept = BTreeMap::new();
        let known = kept.as_mut().map_or(&mut unkept, |kept| &mut kept.known);

        let mut found = BTreeMap::new();
        let mut folders = vec![PathBuf::new()];
        let mut seen = 0;
        while let Some(folder) = folders.pop() {
            if !known.contains_key(&folder) {
                let entries = match self.entries(workspace, root, project.clone(), &folder).await {
                    Err(error) if folder != Path::new("") && is_missing(&error) => continue,
                    entries => entries?,
                };
                known.insert(folder.clone(), listing_of(&folder, entries, &filter));
            }
            let listing = &known[&folder];
            seen += listing.entries;
            folders.extend(listing.folders.iter().cloned());
            found.extend(listing.files.iter().cloned());
            ensure!(
                found.len() <= MAX_FILES && seen <= MAX_SEEN,
                "{:?} has more than {MAX_FILES} files that match or {MAX_SEEN} in all; watch a folder in it, or give \
                 narrower patterns",
                self.path
            );
        }
        // Only now, since a journal would walk a folder however far it is over the limits.
        key.into_iter().for_each(Key::keep);
        Ok(found)
    }

    /// `None` unless all that it watches lies in one folder of this host.
    async fn key(
        &self,
        workspace: &Workspace,
        root: &Root,
        project: Option<Arc<ProjectFolder>>,
        filter: Filter,
    ) -> Result<Option<Key>> {
        let in_workspace = match project {
            Some(_) => None,
            None => workspace.files.host_path(&self.whole_path(root, "".as_ref())).await,
        };
        let (path, config) = (self.path.clone(), workspace.config());
        blocking(move || {
            let folder = in_workspace.or_else(|| project?.host_path(path.as_ref()));
            Ok(folder.and_then(|folder| Key::new(folder, filter, config)))
        })
        .await
    }

    async fn entries(
        &self,
        workspace: &Workspace,
        root: &Root,
        project: Option<Arc<ProjectFolder>>,
        folder: &Path,
    ) -> Result<Vec<FoundFile>> {
        if let Some(project) = project {
            let path: PathBuf = Path::new(&self.path).join(folder).components().collect();
            return blocking(move || project.entries(&path, MAX_SEEN + 1)).await;
        }
        Ok(files::entries(workspace, &self.whole_path(root, folder), MAX_SEEN + 1).await?)
    }

    /// As the workspace's files take it.
    fn whole_path(&self, root: &Root, folder: &Path) -> String {
        let whole = Path::new(root.start.as_deref().unwrap_or_default()).join(&self.path).join(folder);
        whole.components().collect::<PathBuf>().to_string_lossy().into_owned()
    }
}

fn listing_of(folder: &Path, entries: Vec<FoundFile>, filter: &Filter) -> Listing {
    let mut listing = Listing { entries: entries.len(), ..Listing::default() };
    for FoundFile { name, is_folder, stamp } in entries {
        let path = folder.join(name);
        if is_folder && filter.enters(&path) {
            listing.folders.push(path);
        } else if !is_folder && filter.matches(&path) {
            listing.files.push((path.to_string_lossy().into_owned(), stamp));
        }
    }
    listing
}

fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    outcome.map(Some).or_else(|error| if is_missing(&error) { Ok(None) } else { Err(error) })
}

fn is_missing(error: &anyhow::Error) -> bool {
    error.downcast_ref().map(Error::kind) == Some(ErrorKind::NotFound)
}
