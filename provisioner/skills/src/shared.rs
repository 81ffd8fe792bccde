//! Folders that skills share: a plugin's root, and those that lie beside skills. They are delivered as skills are.
//!
//! The operator's path may hold more than skills, so only a reference in a skill's source makes a folder shared.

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
            self.recent().skills.values().find(|skill| self.refers_to(skill, path))?;
        }
        let folder = self.host().open_shared(path, path.parent()?).ok()?;
        Some(SkillFolder::without_manifest(Dir::from_std_file(folder), Origin::Source))
    }

    pub(crate) fn shared_by(&self, skill: &SourceSkill) -> SharedPaths {
        let found = self.recent();
        let plugin = skill.plugin.as_ref().and_then(|plugin| {
            Some((found.folder_of(&plugin.root)?.clone(), skill.resolved.strip_prefix(&plugin.root).ok()?.into()))
        });
        let beside = found.shared.iter().filter(|(_, shared)| self.refers_to(skill, shared.path()));
        let beside =
            beside.filter_map(|(folder, shared)| Some((shared.path().file_name()?.to_str()?.into(), folder.clone())));
        SharedPaths { plugin, beside: beside.collect() }
    }

    fn refers_to(&self, skill: &SourceSkill, folder: &Path) -> bool {
        let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        skill.resolved.parent() == folder.parent()
            // A sandbox that can edit the skill must not reach further by it.
            && (!self.host().is_writable(&skill.resolved) || self.host().is_writable(folder))
            && self.files_of(skill).is_some_and(|files| references(&files).contains(name))
    }
}
