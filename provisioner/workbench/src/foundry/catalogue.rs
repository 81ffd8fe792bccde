//! An owner's published tools: for each a record of its versions, and their snapshots under their digests.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use napbox_base::locks::{Lock, Mode};
use napbox_base::{blocking, folder_names, remove_if_present};
use napbox_shared::atomic;
use serde::{Deserialize, Serialize};

use super::manifest::Manifest;
use crate::refusal::refuse;
use crate::{ProjectName, ToolName, Workbench, record};

const RECORD_FILE: &str = "tool.json";
const MAX_TOOLS: usize = 100;
const KEPT_VERSIONS: usize = 10;

#[derive(Serialize, Deserialize)]
pub struct Tool {
    pub name: ToolName,
    pub owner: String,
    /// The version that calls get; `None` until one is approved.
    pub current: Option<u32>,
    /// The oldest first.
    pub versions: Vec<Version>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Version {
    pub version: u32,
    pub digest: String,
    pub project: ProjectName,
    pub published_at: String,
    pub is_approved: bool,
    /// What it was tested on, for Python and Node.
    pub runtime: Option<String>,
    pub manifest: Manifest,
}

impl Tool {
    /// The version with this number, else the current one.
    pub fn callable(&self, number: Option<u32>) -> Result<&Version> {
        let name = &self.name;
        let number = number.or(self.current);
        let Some(found) = self.versions.iter().find(|it| number.is_none_or(|number| number == it.version)) else {
            refuse!(NotFound, "the tool `{name}` has no such version; tool_foundry_list shows those that it has");
        };
        if !found.is_approved {
            refuse!(Posture, "version {} of the tool `{name}` awaits the operator's approval", found.version);
        }
        Ok(found)
    }
}

/// The folder of one tool, which need not exist.
#[derive(Clone)]
pub struct ToolFolder {
    name: ToolName,
    folder: PathBuf,
}

/// The tools in a workbench's `records`. Unreadable ones are logged and skipped.
pub fn all(records: &Path) -> Vec<(ToolFolder, Tool)> {
    let folders = folder_names(&records.join("tools")).into_iter().map(|name| ToolFolder::new(records, &name));
    let read = |stored: &ToolFolder| {
        stored.read().inspect_err(|error| tracing::warn!("a tool is left out: {error:#}")).ok()?
    };
    folders.filter_map(|stored| read(&stored).map(|tool| (stored, tool))).collect()
}

impl ToolFolder {
    pub fn new(records: &Path, name: &ToolName) -> Self {
        Self { name: name.clone(), folder: records.join("tools").join(name) }
    }

    pub fn exists(&self) -> bool {
        self.folder.join(RECORD_FILE).exists()
    }

    fn read(&self) -> Result<Option<Tool>> {
        record::read(&self.folder.join(RECORD_FILE))
    }

    pub fn existing(&self) -> Result<Tool> {
        self.read()?.ok_or_else(|| self.missing())
    }

    fn missing(&self) -> anyhow::Error {
        crate::refusal::Code::NotFound.error(format!("there is no tool `{}`; see tool_foundry_list", self.name))
    }

    pub fn snapshot(&self, version: &Version) -> PathBuf {
        self.folder.join(&version.digest)
    }

    /// Keeps its snapshots from being deleted.
    pub async fn lock_for_use(&self) -> Result<Lock> {
        if !self.exists() {
            return Err(self.missing());
        }
        Lock::take(&self.folder, "use.lock", Mode::Shared).await
    }

    /// Stores the record that `edit` returns (`None` deletes it), then deletes the owner's unreferenced snapshots.
    async fn change<T: Send + 'static>(
        &self,
        edit: impl FnOnce(&Self) -> Result<(Option<Tool>, T)> + Send + 'static,
    ) -> Result<T> {
        let tools = self.folder.parent().unwrap_or(&self.folder).to_owned();
        let lock = Lock::take(&tools, "change.lock", Mode::Exclusive).await?;
        let stored = self.clone();
        blocking(move || {
            let _lock = lock;
            let (tool, outcome) = edit(&stored)?;
            let file = stored.folder.join(RECORD_FILE);
            tool.as_ref().map_or_else(|| remove_if_present(&file), |tool| record::write(&file, tool))?;
            // The others too, since a tool that was removed during a call has no later change of its own.
            for name in folder_names::<ToolName>(&tools) {
                let each = Self { folder: tools.join(&name), name };
                if let Err(error) = each.delete_unreferenced() {
                    tracing::warn!("old snapshots of the tool `{}` are left: {error:#}", each.name);
                }
            }
            Ok(outcome)
        })
        .await
    }

    /// Does nothing during a call; a later change cleans up.
    fn delete_unreferenced(&self) -> Result<()> {
        let Some(_unused) = Lock::try_take(&self.folder, "use.lock", Mode::Exclusive)? else { return Ok(()) };
        let Some(tool) = self.read()? else { return remove_if_present(&self.folder) };
        let digests: Vec<String> = folder_names(&self.folder);
        let mut unreferenced = digests.iter().filter(|digest| tool.versions.iter().all(|kept| kept.digest != **digest));
        unreferenced.try_for_each(|digest| remove_if_present(&self.folder.join(digest)))
    }

    /// Numbers `version` and moves its `snapshot` into place. The same content keeps the number that it has.
    pub async fn add(&self, workbench: &Workbench, mut version: Version, snapshot: PathBuf) -> Result<Version> {
        let owner = workbench.owner.clone();
        let records = workbench.records.clone();
        self.change(move |stored| {
            if !stored.exists() && all(&records).len() >= MAX_TOOLS {
                refuse!(
                    QuotaExceeded,
                    "there are {MAX_TOOLS} tools, which is the limit; remove one with tool_foundry_remove"
                );
            }
            let name = stored.name.clone();
            let mut tool = stored.read()?.unwrap_or(Tool { name, owner, current: None, versions: Vec::new() });
            if let Some(Version { project, .. }) = tool.versions.iter().find(|other| other.project != version.project) {
                refuse!(
                    AlreadyExists,
                    "the tool `{}` comes from the project `{project}`; choose another name, or remove it",
                    stored.name
                );
            }
            if !stored.snapshot(&version).exists() {
                atomic::create_dir_all(&stored.folder)
                    .and_then(|()| atomic::sync_tree(&snapshot))
                    .and_then(|()| atomic::rename(&snapshot, &stored.snapshot(&version)))
                    .context("cannot store the snapshot")?;
            }
            version.version = tool.versions.last().map_or(1, |last| last.version + 1);
            match tool.versions.iter_mut().find(|same| same.digest == version.digest) {
                Some(same) => {
                    same.is_approved |= version.is_approved;
                    same.runtime = version.runtime;
                    version = same.clone();
                }
                None => tool.versions.push(version.clone()),
            }
            tool.current = version.is_approved.then_some(version.version).or(tool.current);
            if tool.versions.len() > KEPT_VERSIONS {
                tool.versions.remove(usize::from(tool.current == Some(tool.versions[0].version)));
            }
            Ok((Some(tool), version))
        })
        .await
    }

    /// Makes an earlier version current: the one with this number, else the last before the current one.
    pub async fn roll_back(&self, number: Option<u32>) -> Result<u32> {
        self.change(move |stored| {
            let mut tool = stored.existing()?;
            let earlier = tool.versions.iter().rfind(|it| it.is_approved && Some(it.version) < tool.current);
            let Some(number) = number.or(earlier.map(|earlier| earlier.version)) else {
                refuse!(
                    NotFound,
                    "the tool `{}` has no earlier version; tool_foundry_remove withdraws it",
                    stored.name
                );
            };
            tool.current = Some(tool.callable(Some(number))?.version);
            Ok((Some(tool), number))
        })
        .await
    }

    pub async fn approve(&self, digest: String) -> Result<()> {
        self.change(move |stored| {
            let mut tool = stored.existing()?;
            let version =
                tool.versions.iter_mut().find(|version| version.digest == digest).ok_or_else(|| stored.missing())?;
            version.is_approved = true;
            tool.current = Some(version.version);
            Ok((Some(tool), ()))
        })
        .await
    }

    pub async fn remove(&self) -> Result<()> {
        self.change(|stored| if stored.exists() { Ok((None, ())) } else { Err(stored.missing()) }).await
    }
}
