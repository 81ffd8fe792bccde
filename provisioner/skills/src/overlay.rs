//! One workspace's sources: the operator's, with the skills that were added and without those that were removed.

use std::cell::OnceCell;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use napbox_base::block_on;
use napbox_shared::disk::if_present;
use napbox_store::{SkillChanges, WorkspaceStore};

use crate::found::Found;
use crate::shared::SharedPaths;
use crate::{Header, SkillFolder, Skipped, SourceSkill, Sources};

/// In a workspace's root folder, created by the first change to its skills. It is also the lock on such changes.
pub const ADDED_FOLDER: &str = "added-skills";

/// Changes whenever the sources may have changed.
pub type Generation = (u64, Option<u64>);

/// Lives for one request.
pub struct Overlay<'a> {
    shared: &'a Sources,
    pub(crate) changes: SkillChanges,
    pub(crate) added_folder: PathBuf,
    /// The first input of `apply_to`, and its result.
    merged: OnceCell<(Arc<Found>, Arc<Found>)>,
    _lock: Option<File>,
}

#[derive(Clone, Copy)]
pub enum Access {
    /// No skill is added or removed meanwhile.
    Read,
    /// No skill is read meanwhile.
    Change,
}

impl<'a> Overlay<'a> {
    /// A workspace whose skills were never changed has no folder for it, and need not open the database.
    pub fn new(shared: &'a Sources, store: &WorkspaceStore, access: Access) -> Result<Self> {
        let added_folder = store.folders().root.join(ADDED_FOLDER);
        let locked = File::open(&added_folder).and_then(|lock| match access {
            Access::Read => lock.lock_shared().map(|()| lock),
            Access::Change => lock.lock().map(|()| lock),
        });
        let _lock = if_present(locked).with_context(|| format!("cannot lock {}", added_folder.display()))?;
        let changes = if _lock.is_some() { block_on(store.skill_changes())? } else { SkillChanges::new() };
        Ok(Self { shared, changes, added_folder, merged: OnceCell::new(), _lock })
    }

    pub fn is_empty(&self) -> bool {
        self.shared.is_empty() && self.changes.is_empty()
    }

    /// A process without skill paths, such as a bare `napbox exec`, must not withdraw what another delivered.
    pub fn manages(&self, folder: &str) -> bool {
        !self.shared.is_empty() || self.changes.contains_key(folder)
    }

    pub fn generation(&self) -> Generation {
        let changes = (!self.changes.is_empty()).then(|| {
            let mut hasher = DefaultHasher::new();
            self.changes.hash(&mut hasher);
            hasher.finish()
        });
        (self.shared.generation(), changes)
    }

    /// As [`Sources::search`].
    pub fn search(&self) -> Arc<Found> {
        self.apply_to(self.shared.search())
    }

    pub fn search_since(&self, asked: Instant) -> Arc<Found> {
        self.apply_to(self.shared.search_since(asked))
    }

    /// As [`Sources::recent`].
    pub fn recent(&self) -> Arc<Found> {
        self.apply_to(self.shared.recent())
    }

    /// The operator's skills, whatever this workspace has removed.
    pub fn configured(&self) -> Arc<Found> {
        self.shared.recent()
    }

    /// As [`Sources::open`].
    pub fn open(&self, folder: &str) -> Option<(Arc<SourceSkill>, SkillFolder)> {
        match self.changes.get(folder) {
            Some(change) => self.open_added(&change.name, change.files.as_ref()?).ok(),
            None => self.shared.open(folder),
        }
    }

    /// The files that are delivered in `folder`: a skill's, or else those that skills share.
    pub fn files_in(&self, folder: &str) -> Option<SkillFolder> {
        match self.recent().shared.get(folder) {
            Some(shared) if !self.changes.contains_key(folder) => self.shared.open_shared(shared),
            _ => self.open(folder).map(|(_, files)| files),
        }
    }

    /// As [`Sources::shared_by`].
    pub fn shared_by(&self, skill: &SourceSkill) -> SharedPaths {
        self.shared.shared_by(skill)
    }

    pub fn files_of(&self, skill: &SourceSkill) -> Option<SkillFolder> {
        self.shared.files_of(skill)
    }

    fn apply_to(&self, shared: Arc<Found>) -> Arc<Found> {
        if self.changes.is_empty() {
            return shared;
        }
        let (given, merged) = self.merged.get_or_init(|| (shared.clone(), self.merge(&shared)));
        if Arc::ptr_eq(given, &shared) || *given == shared { merged.clone() } else { self.merge(&shared) }
    }

    fn merge(&self, shared: &Found) -> Arc<Found> {
        let mut found = shared.clone();
        for (folder, change) in &self.changes {
            found.skills.remove(folder);
            let Some(files) = &change.files else { continue };
            match self.open_added(&change.name, files) {
                Ok((skill, _)) => drop(found.skills.insert(folder.clone(), skill)),
                Err(error) => found.skipped.push(Skipped {
                    path: self.added_folder.join(files),
                    reason: format!("the added skill {:?} cannot be read ({error:#}); add it again", change.name),
                }),
            }
        }
        Arc::new(found)
    }

    fn open_added(&self, name: &str, files: &str) -> Result<(Arc<SourceSkill>, SkillFolder)> {
        let path = self.added_folder.join(files);
        let files = SkillFolder::open_own(&path)?;
        let skill = SourceSkill {
            name: name.into(),
            header: Header::read(&files)?,
            resolved: path.clone(),
            path,
            dir_name: name.into(),
            shadowed: Vec::new(),
            is_unpacked: false,
            plugin: None,
            collection: None,
        };
        Ok((Arc::new(skill), files))
    }
}
