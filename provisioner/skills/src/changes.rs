//! Adds skills to a workspace and removes them.
//!
//! A change takes effect in one transaction. Files are added before it and deleted after it, so a crash can only leave
//! an unreferenced folder, which the next change removes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use napbox_base::{ErrorKind, Staging, block_on};
use napbox_shared::atomic;
use napbox_shared::tree::disk_usage;
use napbox_store::{SkillChange, SkillChanges};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::delivery::Deliverer;
use crate::found::free_folder;
use crate::header::folder_name;
use crate::{Incoming, NotFound, View};

const MAX_CHANGES: usize = 20_000;
const MAX_ADDED_BYTES: u64 = 1 << 30;

/// One skill of those that were added.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AddedSkill {
    /// Its name.
    pub name: String,
    /// Its folder as commands see it.
    pub path: String,
    /// False if the workspace had exactly this skill added already.
    pub changed: bool,
    /// What is amiss with it, and which of its files were left out.
    pub warnings: Vec<String>,
}

/// These need a view with [`Access::Change`](crate::Access), which is out of date afterwards.
impl View<'_> {
    pub fn add(&self, incoming: &Incoming) -> Result<Vec<AddedSkill>> {
        let found = self.sources.search();
        let shared = found.skills.iter().map(|(folder, skill)| (folder.clone(), skill.name.as_str()));
        let changed = self.sources.changes.iter().map(|(folder, change)| (folder.clone(), change.name.as_str()));
        let mut names: BTreeMap<_, _> = shared.chain(changed).collect();
        let folders: HashMap<_, _> = names.iter().map(|(folder, name)| (*name, folder.clone())).collect();
        let mut changes = SkillChanges::new();
        let (mut added, mut arriving) = (Vec::new(), Vec::new());
        for skill in &incoming.skills {
            let known = folders.get(skill.name.as_str()).cloned();
            let folder = known.unwrap_or_else(|| free_folder(&skill.name, |folder| names.contains_key(folder)));
            names.insert(folder.clone(), &skill.name);
            let changed = !self.has_added(&folder, &skill.fingerprint);
            let path = self.skills_path().join(&folder).display().to_string();
            added.push(AddedSkill { name: skill.name.clone(), path, changed, warnings: skill.warnings.clone() });
            if changed {
                arriving.push(&skill.files);
                changes.insert(folder, SkillChange { name: skill.name.clone(), files: Some(skill.files.clone()) });
            }
        }
        self.refuse_excess(&changes, incoming.staging.path())?;
        for files in arriving {
            let staged = incoming.staging.path().join(files);
            atomic::sync_tree(&staged)?;
            atomic::rename(&staged, &self.sources.added_folder.join(files))?;
        }
        self.commit(changes, &incoming.staging)?;
        Ok(added)
    }

    /// Added skills lie outside the workdir, so its `disk` limit does not see them.
    fn refuse_excess(&self, changes: &SkillChanges, staged: &Path) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let kept = self.sources.changes.iter().filter(|(folder, _)| !changes.contains_key(*folder));
        let kept = kept.map(|(_, change)| (self.sources.added_folder.as_path(), change));
        let all: Vec<_> = kept.chain(changes.values().map(|change| (staged, change))).collect();
        let why = format!("the workspace would have added or removed over {MAX_CHANGES} skills; reset it");
        ensure!(all.len() <= MAX_CHANGES, ErrorKind::TooLarge.error(why));
        let folders = all.iter().filter_map(|(parent, change)| Some(parent.join(change.files.as_ref()?)));
        let why = format!("the workspace's added skills would take over {} GiB; remove some", MAX_ADDED_BYTES >> 30);
        let bytes: u64 = folders.map(|folder| disk_usage(&[&folder])).sum();
        ensure!(bytes <= MAX_ADDED_BYTES, ErrorKind::TooLarge.error(why));
        Ok(())
    }

    /// Whether both the added skill and the version that the workspace sees have this fingerprint.
    fn has_added(&self, folder: &str, fingerprint: &str) -> bool {
        let source = self.sources.changes.contains_key(folder).then(|| self.sources.open(folder)).flatten();
        let mut both = [source.map(|(_, files)| files), self.open(folder).ok().map(|open| open.files)].into_iter();
        both.all(|files| files.is_some_and(|files| files.fingerprint().is_ok_and(|found| found == fingerprint)))
    }

    /// The folder and the name of the skill that `name` means, even if its copy is broken or deleted.
    pub fn find_to_remove(&self, name: &str) -> Result<Option<(String, String)>> {
        // A loose match must not make the second of two equal requests remove another skill.
        let was_removed = self.sources.changes.values().any(|change| change.name == name && change.files.is_none());
        match self.find(name) {
            Ok(open) if open.skill.name == name || !was_removed => {
                return Ok(Some((open.skill.folder, open.skill.name)));
            }
            Ok(_) => return Ok(None),
            Err(error) if error.is::<NotFound>() => {}
            Err(error) => return Err(error),
        }
        let found = self.sources.search();
        let source = found.skills.iter().find(|(_, skill)| skill.name == name).map(|(folder, _)| folder.clone());
        let is_broken = || folder_name(name) == name && matches!(self.copies.open_skill(name), Ok(Some(_)));
        Ok(source.or_else(|| is_broken().then(|| name.into())).map(|folder| (folder, name.into())))
    }

    /// Says whether there was anything to remove.
    pub fn remove(&self, name: &str, staging: &Staging) -> Result<bool> {
        let Some((folder, name)) = self.find_to_remove(name)? else { return Ok(false) };
        self.commit([(folder, SkillChange { name, files: None })].into(), staging)?;
        Ok(true)
    }

    fn commit(&self, changes: SkillChanges, staging: &Staging) -> Result<()> {
        if !changes.is_empty() {
            // A request that began before the workspace's first change holds no other lock.
            let _no_delivery = Deliverer::new(self)?;
            changes.keys().for_each(|folder| self.copies.unlock(folder));
            let present: Vec<_> = changes.keys().filter(|folder| self.copies.has(folder)).cloned().collect();
            self.store.folders().sync()?;
            // A new skill is not in the sandbox until it is delivered.
            if present.is_empty() && changes.values().all(|change| change.files.is_some()) {
                block_on(self.store.note_added_code())?;
            } else {
                block_on(self.store.note_agent_code())?;
            }
            block_on(self.store.record_skill_changes(changes.clone(), present))?;
        }
        let kept = self.sources.changes.iter().filter(|(folder, _)| !changes.contains_key(*folder)).chain(&changes);
        let kept: HashSet<_> = kept.filter_map(|(_, change)| change.files.as_deref()).collect();
        for entry in fs::read_dir(&self.sources.added_folder).into_iter().flatten().flatten() {
            if !entry.file_name().to_str().is_some_and(|name| kept.contains(name))
                && let Err(error) = staging.discard(&entry.path())
            {
                tracing::warn!("cannot remove {}: {error}", entry.path().display());
            }
        }
        Ok(())
    }
}
