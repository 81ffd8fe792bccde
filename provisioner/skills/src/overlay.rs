//! One workspace's sources: the operator's, with the skills that were added and without those that were removed.

use std::cell::OnceCell;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use napbox_base::block_on;
use napbox_store::{SkillChanges, WorkspaceStore};

use crate::discovery::{Found, SourceSkill};
use crate::folder::SkillFolder;
use crate::header::Header;
use crate::{Skipped, Sources};

/// In a workspace's root folder, from its first change to its skills. It is also the lock on those changes.
pub const ADDED_FOLDER: &str = "added-skills";

/// Differs whenever the sources may.
pub type Generation = (u64, Option<u64>);

/// Lives for one request.
pub struct Overlay<'a> {
    seeded: &'a Sources,
    pub(crate) changes: SkillChanges,
    pub(crate) added_folder: PathBuf,
    /// The last result of `over`, and what it was given.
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
    pub fn new(seeded: &'a Sources, store: &WorkspaceStore, access: Access) -> Result<Self> {
        let added_folder = store.folders().root.join(ADDED_FOLDER);
        let locked = File::open(&added_folder).and_then(|lock| match access {
            Access::Read => lock.lock_shared().map(|()| lock),
            Access::Change => lock.lock().map(|()| lock),
        });
        let (changes, _lock) = match locked {
            Err(error) if error.kind() == ErrorKind::NotFound => (SkillChanges::new(), None),
            locked => {
                let lock = locked.with_context(|| format!("cannot lock {}", added_folder.display()))?;
                (block_on(store.skill_changes())?, Some(lock))
            }
        };
        Ok(Self { seeded, changes, added_folder, merged: OnceCell::new(), _lock })
    }

    pub fn is_empty(&self) -> bool {
        self.seeded.is_empty() && self.changes.is_empty()
    }

    /// A process without skill paths, such as a bare `napbox exec`, must not withdraw what another delivered.
    pub fn answers_for(&self, folder: &str) -> bool {
        !self.seeded.is_empty() || self.changes.contains_key(folder)
    }

    pub fn generation(&self) -> Generation {
        let changes = (!self.changes.is_empty()).then(|| {
            let mut hasher = DefaultHasher::new();
            self.changes.hash(&mut hasher);
            hasher.finish()
        });
        (self.seeded.generation(), changes)
    }

    /// As [`Sources::search`].
    pub fn search(&self) -> Arc<Found> {
        self.over(self.seeded.search())
    }

    /// As [`Sources::recent`].
    pub fn recent(&self) -> Arc<Found> {
        self.over(self.seeded.recent())
    }

    /// As [`Sources::open`].
    pub fn open(&self, folder: &str) -> Option<(Arc<SourceSkill>, SkillFolder)> {
        match self.changes.get(folder) {
            Some(change) => self.open_added(&change.name, change.files.as_ref()?).ok(),
            None => self.seeded.open(folder),
        }
    }

    pub fn files_of(&self, skill: &SourceSkill) -> Option<SkillFolder> {
        self.seeded.files_of(skill)
    }

    fn over(&self, seeded: Arc<Found>) -> Arc<Found> {
        if self.changes.is_empty() {
            return seeded;
        }
        let (given, merged) = self.merged.get_or_init(|| (seeded.clone(), self.merge(&seeded)));
        if Arc::ptr_eq(given, &seeded) || *given == seeded { merged.clone() } else { self.merge(&seeded) }
    }

    fn merge(&self, seeded: &Found) -> Arc<Found> {
        let mut found = seeded.clone();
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
            home: name.into(),
            shadowed: Vec::new(),
            is_unpacked: false,
        };
        Ok((Arc::new(skill), files))
    }
}
