//! The skills of one workspace: the sources, overlaid with what its sandbox did to them.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use napbox_base::{SKILLS_FOLDER, WorkspaceFolders, block_on, one_line, shorten};
use napbox_store::{Delivery, WorkspaceStore};
use parking_lot::Mutex;

use crate::copies::Copies;
use crate::header::folder_name;
use crate::overlay::Overlay;
use crate::skill::is_missing;
use crate::state::{State, state};
use crate::{Access, Due, Header, MANIFEST, Node, NotFound, OpenSkill, Skill, SkillFolder, Skipped, Sources, search};

/// Lives for one request. It always reads a record before the folder that the record is about: a delivery writes them
/// in the other order, so one that runs meanwhile cannot look like a deletion.
pub struct View<'a> {
    pub(crate) sources: Overlay<'a>,
    pub(crate) store: &'a WorkspaceStore,
    pub(crate) due: &'a Mutex<Due>,
    pub(crate) copies: Copies,
    /// Out of the sandbox's reach, on the same file system as the copies.
    pub(crate) private_folder: PathBuf,
}

pub struct Listing {
    /// By name.
    pub skills: Vec<Skill>,
    pub skipped: Vec<Skipped>,
}

impl<'a> View<'a> {
    /// `workdir` is as commands see it, if that is known.
    pub fn new(
        sources: &'a Sources,
        store: &'a WorkspaceStore,
        due: &'a Mutex<Due>,
        workdir: Option<String>,
        access: Access,
    ) -> Result<Self> {
        let sources = Overlay::new(sources, store, access)?;
        let WorkspaceFolders { root, workdir: host_workdir, .. } = store.folders();
        let copies = Copies { host_workdir, workdir: workdir.unwrap_or_default().into() };
        Ok(Self { sources, store, due, copies, private_folder: root })
    }

    /// The `skills` folder as commands see it.
    pub fn skills_path(&self) -> PathBuf {
        self.copies.workdir.join(SKILLS_FOLDER)
    }

    /// Reads no bundled file, unless a copy and its source describe themselves differently.
    pub fn list(&self) -> Result<Listing> {
        self.list_since(Instant::now())
    }

    /// The skills as they were at some moment after `asked`.
    pub fn list_since(&self, asked: Instant) -> Result<Listing> {
        let records = self.records()?;
        let copies: BTreeSet<_> = self.copies.folders().into_iter().collect();
        let found = self.sources.search_since(asked);
        let mut listing = Listing { skills: Vec::new(), skipped: found.skipped.clone() };
        for folder in found.skills.keys().chain(copies.iter().filter(|folder| !found.has(folder))) {
            let source = found.skills.get(folder);
            let copy =
                copies.contains(folder).then(|| self.read_copy(folder).map(|copy| copy.map(|(header, _)| header)));
            if let (Some(source), Some(Ok(Some(header)))) = (source, &copy)
                && source.header == *header
            {
                listing.skills.push(Skill::of_source(folder, source));
                continue;
            }
            let source_fingerprint = || self.sources.files_of(source?)?.fingerprint().ok();
            let copy_fingerprint = copy.is_some().then_some(|| self.copies.fingerprint(folder));
            match (state(source_fingerprint, records.get(folder), copy_fingerprint), copy) {
                (State::Undelivered | State::Outdated, _) => {
                    listing.skills.extend(source.map(|source| Skill::of_source(folder, source)));
                }
                (State::Copy, Some(Ok(Some(header)))) => listing.skills.push(Skill::of_copy(folder, header, source)),
                (State::Copy, Some(Err(error))) => {
                    listing.skipped.push(Skipped { path: self.copies.host_path(folder), reason: format!("{error:#}") });
                }
                (State::Copy | State::Deleted, _) => {}
            }
        }
        self.resolve_name_conflicts(&mut listing);
        Ok(listing)
    }

    /// A skill that was copied in the sandbox still has the original's `name`, so it is listed under its folder's name,
    /// even after the original is removed.
    fn resolve_name_conflicts(&self, listing: &mut Listing) {
        if listing.skills.iter().any(|skill| skill.source.is_none()) {
            listing.skills.sort_by_cached_key(|skill| (skill.folder != skill.name, skill.source.is_none()));
            let mut taken = HashSet::new();
            listing.skills.retain_mut(|skill| {
                let mut changes = self.sources.changes.iter();
                let mut is_reserved =
                    || changes.any(|(folder, change)| change.name == skill.name && *folder != skill.folder);
                if taken.contains(&skill.name) || (skill.source.is_none() && is_reserved()) {
                    skill.name = one_line(&skill.folder);
                }
                let is_free = taken.insert(skill.name.clone());
                if !is_free {
                    let reason = format!("the name {:?} is taken; rename it", skill.name);
                    listing.skipped.push(Skipped { path: self.copies.host_path(&skill.folder), reason });
                }
                is_free
            });
        }
        listing.skills.sort_by(|left, right| left.name.cmp(&right.name));
    }

    /// The skill called `name`. One that lies in the folder of that name is found without looking at any other.
    pub fn find(&self, name: &str) -> Result<OpenSkill> {
        let folder = folder_name(name);
        let direct = match self.open(&folder) {
            Ok(open) if open.skill.name == name && folder == name => return Ok(open),
            other => other,
        };
        let listing = self.list()?;
        let wanted = name.trim().trim_start_matches(['/', '$']).to_lowercase();
        let first = |is_match: &dyn Fn(&Skill) -> bool| listing.skills.iter().find(|skill| is_match(skill));
        let qualified = |skill: &Skill| skill.source.as_ref()?.qualified_name();
        let found = first(&|skill| skill.name == name)
            .or_else(|| first(&|skill| skill.name.to_lowercase() == wanted))
            .or_else(|| first(&|skill| qualified(skill).is_some_and(|name| name.to_lowercase() == wanted)));
        let is_contested = |skill: &&Skill| {
            qualified(skill).as_ref() == Some(&skill.name) && skill.name.to_lowercase().ends_with(&format!(":{wanted}"))
        };
        let rivals: Vec<_> = listing.skills.iter().filter(is_contested).map(|skill| skill.name.as_str()).collect();
        if found.is_none() && rivals.len() > 1 {
            bail!(NotFound(format!("several plugins have a skill {wanted:?}; name one of {}", rivals.join(", "))));
        }
        let is_its_folder =
            |skill: &Skill| skill.source.as_ref().is_some_and(|source| skill.folder == name || source.dir_name == name);
        let found = found.or_else(|| first(&is_its_folder));
        if let Some(skill) = found {
            return Ok(OpenSkill { skill: skill.clone(), ..self.open(&skill.folder)? });
        }
        let is_it =
            |path: &Path| path.ends_with(&folder) || path.parent().is_some_and(|parent| parent.ends_with(&folder));
        let cause = match (listing.skipped.iter().find(|skipped| is_it(&skipped.path)), direct) {
            (Some(skipped), _) => format!("the skill {folder:?} cannot be loaded: {}", skipped.reason),
            (None, Err(error)) if !error.is::<NotFound>() => return Err(error),
            (None, _) if self.record(&folder)?.is_some() && !self.copies.has(&folder) => {
                format!("the skill {folder:?} was deleted in this workspace")
            }
            (None, _) if self.sources.changes.get(&folder).is_some_and(|change| change.files.is_none()) => {
                format!("the skill {folder:?} was removed from this workspace")
            }
            (None, _) => format!("there is no skill {:?}", shorten(name, 200)),
        };
        bail!(NotFound(format!("{cause}. {}", search::suggest(&listing.skills, name))))
    }

    /// As [`View::find`], but a folder's name goes before a skill's.
    pub fn find_by_folder(&self, name: &str) -> Result<OpenSkill> {
        let is_one_name = Path::new(name).file_name().is_some_and(|last| last == name);
        is_one_name.then(|| self.open(name).ok()).flatten().map_or_else(|| self.find(name), Ok)
    }

    /// The skill in `folder`, which is a single name.
    pub fn open(&self, folder: &str) -> Result<OpenSkill> {
        let base = self.skills_path().join(folder);
        let missing = || NotFound(format!("there is no skill in {}", base.display()));
        let record = self.record(folder)?;
        let source = LazyCell::new(|| self.sources.open(folder));
        let (skill, files, host_path) =
            match self.state_of(folder, record.as_ref(), || source.as_ref().map(|(_, files)| files)) {
                State::Deleted => bail!(missing()),
                State::Copy => {
                    let copy =
                        self.read_copy(folder).map_err(|error| NotFound(format!("{}: {error:#}", base.display())))?;
                    let (header, files) = copy.ok_or_else(missing)?;
                    let source = record.and_then(|_| source.as_ref().map(|(source, _)| source));
                    (Skill::of_copy(folder, header, source), files, self.copies.host_path(folder))
                }
                State::Undelivered | State::Outdated => {
                    let (source, _) = source.as_ref().ok_or_else(missing)?;
                    let files = self.sources.files_of(source).ok_or_else(missing)?;
                    (Skill::of_source(folder, source), files, source.host_path().into())
                }
            };
        Ok(OpenSkill { skill, files, base, host_path })
    }

    /// What `path`, which starts at the `skills` folder, holds or will hold once delivered. `None` if only the sandbox
    /// can tell, as for a link to one of its own files.
    pub fn open_path(&self, path: &Path) -> Result<Option<Node>> {
        let mut names = path.iter();
        let Some(folder) = names.next().and_then(|folder| folder.to_str()) else {
            return self.list_skills_folder().map(Some);
        };
        let open = self.open(folder);
        if let Ok(open) = &open {
            self.note_opened(open);
        }
        let is_copy = match &open {
            Ok(open) => open.host_path == self.copies.host_path(folder),
            // It is not a skill, but may still be a folder or a file.
            Err(_) => {
                let source = self.sources.files_in(folder);
                match (self.state_of(folder, self.record(folder)?.as_ref(), || source.as_ref()), source) {
                    (State::Undelivered | State::Outdated, Some(shared)) => {
                        let error_context = || format!("cannot read {}", self.skills_path().join(path).display());
                        return shared.open(names.as_path()).map(Some).with_context(error_context);
                    }
                    (state, _) => self.sources.is_empty() || state == State::Copy,
                }
            }
        };
        if is_copy {
            match self.copies.open(path) {
                Ok(node) => return Ok(Some(node)),
                Err(error) if is_missing(&error) => {}
                Err(_) => return Ok(None),
            }
        }
        open?.open_path(names.as_path()).map(Some)
    }

    fn list_skills_folder(&self) -> Result<Node> {
        let mut names: BTreeSet<_> = self.list()?.skills.iter().map(|skill| format!("{}/", skill.folder)).collect();
        if let Ok(Node::Folder(present)) = self.copies.open("".as_ref()) {
            names.extend(present);
        }
        Ok(Node::Folder(names.into_iter().collect()))
    }

    /// Why folders in the workspace were not loaded, which the model can fix.
    pub fn skipped_copies(&self, listing: &Listing) -> impl Iterator<Item = String> {
        listing.skipped.iter().filter_map(|skipped| {
            let path = self.copies.workdir.join(skipped.path.strip_prefix(&self.copies.host_workdir).ok()?);
            Some(Skipped { path, reason: skipped.reason.clone() }.to_string())
        })
    }

    /// The folders that were delivered and are still there.
    pub fn delivered(&self) -> Result<Vec<String>> {
        Ok(self.records()?.into_keys().filter(|folder| self.copies.has(folder)).collect())
    }

    pub(crate) fn state_of<'s>(
        &self,
        folder: &str,
        record: Option<&Delivery>,
        source: impl FnOnce() -> Option<&'s SkillFolder>,
    ) -> State {
        let copy = self.copies.has(folder).then_some(|| self.copies.fingerprint(folder));
        state(|| source()?.fingerprint().ok(), record, copy)
    }

    // A workspace without a folder has no records, and need not open the database.
    pub(crate) fn records(&self) -> Result<BTreeMap<String, Delivery>> {
        if self.private_folder.exists() { block_on(self.store.deliveries()) } else { Ok(BTreeMap::new()) }
    }

    pub(crate) fn record(&self, folder: &str) -> Result<Option<Delivery>> {
        if self.private_folder.exists() { block_on(self.store.delivery(folder)) } else { Ok(None) }
    }

    fn read_copy(&self, folder: &str) -> Result<Option<(Arc<Header>, SkillFolder)>> {
        let files = self.copies.open_skill(folder).with_context(|| format!("cannot open it or its {MANIFEST}"))?;
        files.map(|files| Ok((Header::read(&files).context(MANIFEST)?, files))).transpose()
    }
}
