//! Folders that skills share: a plugin's root, and those that lie beside skills. They are delivered as skills are.
//!
//! The operator's path may hold more than skills, so only a reference in a skill's source makes a folder shared.

use std::cell::LazyCell;
use std::path::Path;

use cap_std::fs::Dir;

use crate::folder::Origin;
use crate::found::SharedFolder;
use crate::mentions::references;
use crate::{SkillFolder, SourceSkill, Sources};

/// Where the folders that one skill uses are delivered, under `<workdir>/skills`.
#[derive(Default)]
pub struct SharedPaths {
    /// Its plugin's root, and the skill's own path in that.
    pub plugin: Option<(String, Box<Path>)>,
    /// The name by which the skill knows each, and its folder. They differ where the name was taken.
    pub beside: Vec<(String, String)>,
}

impl Sources {
    pub(crate) fn open_shared(&self, shared: &SharedFolder) -> Option<SkillFolder> {
        let path = shared.path();
        if matches!(shared, SharedFolder::BesideSkills(_)) {
            self.recent().skills.values().find(|skill| self.referred_to(skill, [((), path)]).next().is_some())?;
        }
        let folder = self.host().open_shared(path, path.parent()?).ok()?;
        Some(SkillFolder::without_manifest(Dir::from_std_file(folder), Origin::Source))
    }

    pub(crate) fn shared_by(&self, skill: &SourceSkill) -> SharedPaths {
        let found = self.recent();
        let plugin = skill.plugin.as_ref().and_then(|plugin| {
            Some((found.folder_of(&plugin.root)?.clone(), skill.resolved.strip_prefix(&plugin.root).ok()?.into()))
        });
        let beside = self.referred_to(skill, found.shared.iter().map(|(folder, shared)| (folder, shared.path())));
        let beside = beside.map(|(folder, name)| (name.into(), folder.clone()));
        SharedPaths { plugin, beside: beside.collect() }
    }

    /// Those of the labelled `folders` that lie beside `skill` and that its source names, each with that name.
    fn referred_to<'a, T>(
        &self,
        skill: &SourceSkill,
        folders: impl IntoIterator<Item = (T, &'a Path)>,
    ) -> impl Iterator<Item = (T, &'a str)> {
        let names = LazyCell::new(|| self.files_of(skill).map(|files| references(&files)).unwrap_or_default());
        folders.into_iter().filter_map(move |(label, folder)| {
            let name = folder.file_name()?.to_str()?;
            let is_beside = skill.resolved.parent() == folder.parent() && skill.usable_collection().is_some();
            // A sandbox that can edit the skill must not reach further by it.
            let is_within_reach = || !self.host().is_writable(&skill.resolved) || self.host().is_writable(folder);
            (is_beside && is_within_reach() && names.contains(name)).then_some((label, name))
        })
    }
}
