//! Puts skills into a workspace's folder: stage a copy, record the intent, rename it into place, record the delivery.

use std::cell::Cell;
use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::ErrorKind;
use std::ops::Bound;

use anyhow::{Context, Result};
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use napbox_base::{SKILLS_FOLDER, Staging, block_on, create_private_dir};
use napbox_shared::atomic;
use napbox_store::Delivery;

use crate::folder::Origin;
use crate::found::Found;
use crate::mentions::references;
use crate::state::State;
use crate::{Due, Mentions, OpenSkill, SkillFolder, View};

const NEW: &str = "new";
const OLD: &str = "old";

impl View<'_> {
    /// The model may use this skill's files from now on, without naming it.
    pub fn note_opened(&self, open: &OpenSkill) {
        self.due.lock().opened.insert(open.skill.folder.clone());
    }

    /// Fails only for a skill that `mentions` names; errors for other skills are logged.
    pub fn deliver(&self, mentions: &Mentions, always_all: bool) -> Result<()> {
        // Held throughout, so that no other operation finds nothing due and runs ahead of the delivery.
        let mut due = self.due.lock();
        let mut wanted = due.opened.clone();
        if !mentions.is_empty() {
            wanted.extend(self.folders_for(mentions));
        }
        let mut generation = self.sources.generation();
        let mut refreshed = BTreeSet::new();
        if due.compared_with != Some(generation) {
            refreshed.extend(self.records()?.into_keys());
            if always_all || !refreshed.is_empty() {
                let found = self.sources.recent();
                generation = self.sources.generation();
                refreshed.extend(always_all.then(|| self.all_folders(&found)).into_iter().flatten());
            }
        }
        if mentions.all {
            refreshed.extend(self.all_folders(&self.sources.search()).chain(self.records()?.into_keys()));
        }
        let mut outcome = Ok(());
        if !wanted.is_empty() || !refreshed.is_empty() {
            let deliverer = Deliverer::new(self)?;
            let mut done = HashSet::new();
            let mut deliver = |folder: &String| match deliverer.bring_up_to_date(folder) {
                Ok(()) => {}
                Err(error) if mentions.named.contains(folder) => outcome = Err(error),
                Err(error) => tracing::warn!("{error:#}"),
            };
            while let Some(folder) = wanted.pop_first() {
                deliver(&folder);
                let siblings = self.siblings_of(&folder);
                done.insert(folder);
                wanted.extend(siblings.into_iter().filter(|sibling| !done.contains(sibling)));
            }
            refreshed.iter().filter(|folder| !done.contains(*folder)).for_each(deliver);
        }
        *due = Due { opened: BTreeSet::new(), compared_with: Some(generation) };
        outcome
    }

    /// Replaces or withdraws the copies of skills that were added or removed, which running commands may be using.
    pub fn replace_superseded(&self) -> Result<()> {
        let mut superseded = self.records()?.into_iter().filter(|(_, record)| record.is_superseded).peekable();
        let Some(deliverer) = superseded.peek().map(|_| Deliverer::new(self)).transpose()? else { return Ok(()) };
        superseded.try_for_each(|(folder, _)| deliverer.bring_up_to_date(&folder))
    }

    fn all_folders(&self, found: &Found) -> impl Iterator<Item = String> {
        let shared = found.skills.values().map(|skill| self.sources.shared_by(skill));
        let shared = shared
            .flat_map(|it| it.beside.into_iter().map(|(_, folder)| folder).chain(it.plugin.map(|(root, _)| root)));
        found.skills.keys().cloned().chain(shared)
    }

    fn folders_for(&self, mentions: &Mentions) -> BTreeSet<String> {
        let mut found = self.sources.recent();
        if mentions.named.iter().any(|name| !found.has(name) && !self.copies.has(name)) {
            found = self.sources.search();
        }
        let mut folders: BTreeSet<_> = mentions.siblings.iter().filter(|name| found.has(name)).cloned().collect();
        for name in &mentions.named {
            if found.has(name) || self.copies.has(name) {
                folders.insert(name.clone());
            } else {
                // A program may add the rest of the name, as in `"skills/pdf-" + kind`.
                let later = found.skills.range::<str, _>((Bound::Included(name.as_str()), Bound::Unbounded));
                folders.extend(later.map(|(folder, _)| folder).take_while(|folder| folder.starts_with(name)).cloned());
            }
        }
        folders
    }

    fn siblings_of(&self, folder: &str) -> Vec<String> {
        let Ok(Some(copy)) = self.copies.open_skill(folder) else { return Vec::new() };
        let found = self.sources.recent();
        let shared = found.skills.get(folder).into_iter().flat_map(|skill| self.sources.shared_by(skill).beside);
        references(&copy)
            .into_iter()
            .filter(|name| found.skills.contains_key(name))
            .chain(shared.map(|(_, folder)| folder))
            .collect()
    }
}

/// Holds a workspace's delivery lock, which other processes respect too.
pub(crate) struct Deliverer<'a> {
    view: &'a View<'a>,
    /// The parent folders need syncing only once.
    has_synced_folders: Cell<bool>,
    _lock: File,
}

impl<'a> Deliverer<'a> {
    pub fn new(view: &'a View<'a>) -> Result<Self> {
        create_private_dir(&view.copies.host_workdir)?;
        let path = view.private_folder.join("skills.lock");
        let lock = File::create(&path).and_then(|lock| lock.lock().map(|()| lock));
        let _lock = lock.with_context(|| format!("cannot lock {}", path.display()))?;
        Ok(Self { view, has_synced_folders: Cell::new(false), _lock })
    }

    fn bring_up_to_date(&self, folder: &str) -> Result<()> {
        let failure = || format!("cannot deliver the skill {folder:?} to {}", self.view.skills_path().display());
        self.update(folder).with_context(failure)
    }

    fn update(&self, folder: &str) -> Result<()> {
        let View { store, copies, sources, .. } = self.view;
        let record = self.view.record(folder)?;
        if !sources.manages(folder) || (record.is_none() && copies.has(folder)) {
            return Ok(());
        }
        let is_superseded = record.as_ref().is_some_and(|record| record.is_superseded);
        if is_superseded {
            copies.unlock(folder);
        }
        let source = sources.files_in(folder);
        let state = || self.view.state_of(folder, record.as_ref(), || source.as_ref());
        match (state(), &record) {
            (State::Copy, Some(record @ Delivery { intended: Some(intended), .. })) => {
                let present = copies.fingerprint(folder).filter(|copy| record.covers(copy));
                block_on(store.record_delivery(folder, Delivery::of(present.or_else(|| Some(intended.clone())))))
            }
            (State::Copy | State::Deleted, _) => Ok(()),
            (State::Undelivered, _) if source.is_none() => block_on(store.forget_delivery(folder)),
            (before @ (State::Undelivered | State::Outdated), _) => {
                let staging = Staging::at(self.view.private_folder.join("skills-staging"))?;
                let staged = self.stage(&staging, source.as_ref())?;
                // Copying takes a while, and the sandbox may have started an edit since.
                if state() == before { self.install(&staging, folder, staged, before, is_superseded) } else { Ok(()) }
            }
        }
    }

    /// Gives the fingerprint of what was copied, which the source may no longer have.
    fn stage(&self, staging: &Staging, source: Option<&SkillFolder>) -> Result<Option<String>> {
        let Some(source) = source else { return Ok(None) };
        let path = staging.path().join(NEW);
        source.copy_to(&path)?;
        atomic::sync_tree(&path)?;
        let dir = Dir::open_ambient_dir(path, ambient_authority())?;
        let skill = SkillFolder::new(dir.try_clone()?, Origin::Workspace, |_| Err(ErrorKind::NotFound.into()))?;
        skill.unwrap_or_else(|| SkillFolder::without_manifest(dir, Origin::Workspace)).fingerprint().map(Some)
    }

    /// With nothing staged, this withdraws the copy.
    fn install(
        &self,
        staging: &Staging,
        folder: &str,
        staged: Option<String>,
        state: State,
        is_superseded: bool,
    ) -> Result<()> {
        let View { store, copies, sources, .. } = self.view;
        if sources.changes.contains_key(folder) {
            block_on(store.note_touch())?;
        }
        let skills = copies.create().context("it cannot be opened as a folder; remove what has its name")?;
        let staging = Dir::open_ambient_dir(staging.path(), ambient_authority())?;
        let present = copies.fingerprint(folder).filter(|_| state == State::Outdated);
        let intended = staged.clone().or_else(|| present.clone());
        block_on(store.record_delivery(folder, Delivery { delivered: present, intended, is_superseded }))?;
        if staged.is_none() {
            skills.rename(folder, &staging, OLD)?;
            atomic::sync_folder(&skills)?;
            return block_on(store.forget_delivery(folder));
        }
        if !self.has_synced_folders.replace(true) {
            store.folders().sync()?;
            atomic::sync_parent(&copies.host_workdir.join(SKILLS_FOLDER))?;
        }
        if state == State::Undelivered {
            atomic::rename_at(&staging, NEW, &skills, folder)?;
        } else {
            atomic::swap_in_at(&staging, NEW, OLD, &skills, folder)?;
        }
        block_on(store.record_delivery(folder, Delivery::of(staged)))
    }
}
