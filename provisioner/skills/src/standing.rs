//! What has become of each skill, and of each that could not be loaded, as the dashboard shows it.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use crate::{Listing, MANIFEST, Skill, SkillInfo, Skipped, View};

#[derive(Serialize)]
pub struct SkillStatus {
    #[serde(flatten)]
    info: SkillInfo,
    standing: Standing,
    /// Why the agent does not have it.
    cause: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Standing {
    /// The host serves it, and the workspace has no copy.
    InMemory,
    Delivered,
    Edited,
    MadeInSandbox,
    /// The workspace's copy cannot be loaded.
    Broken,
    Deleted,
    Removed,
    /// The source cannot be loaded.
    Skipped,
}

impl View<'_> {
    /// Unlike a listing, this reads every copy to its end.
    pub fn statuses(&self) -> Result<Vec<SkillStatus>> {
        let records = self.records()?;
        let standing = |folder: &str| match records.get(folder) {
            _ if !self.copies.has(folder) => Standing::InMemory,
            None => Standing::MadeInSandbox,
            Some(record) if record.is_superseded => Standing::InMemory,
            Some(record) if self.copies.fingerprint(folder).is_some_and(|copy| record.covers(&copy)) => {
                Standing::Delivered
            }
            Some(_) => Standing::Edited,
        };
        let loaded =
            |skill: Skill| SkillStatus { standing: standing(&skill.folder), cause: None, info: self.info(skill) };
        let Listing { skills, mut skipped } = self.list()?;
        let listed: HashSet<_> = skills.iter().map(|skill| skill.folder.clone()).collect();
        let mut statuses: Vec<_> = skills.into_iter().map(loaded).collect();

        for (folder, source) in self.sources.recent().skills.iter().filter(|(folder, _)| !listed.contains(*folder)) {
            let copy = self.copies.host_path(folder);
            let fault = skipped.extract_if(.., |skipped| skipped.path == copy).next();
            let (standing, cause) = match (self.copies.has(folder), fault) {
                (_, Some(fault)) => (Standing::Broken, fault.reason),
                (false, None) => (Standing::Deleted, "its folder was deleted in the sandbox".into()),
                (true, None) => (Standing::Broken, format!("its folder in the sandbox has no {MANIFEST}")),
            };
            statuses.push(SkillStatus {
                info: self.info(Skill::of_source(folder, source)),
                standing,
                cause: Some(cause),
            });
        }
        let configured = self.sources.configured();
        for (folder, _) in self.sources.changes.iter().filter(|(_, change)| change.files.is_none()) {
            let Some(source) = configured.skills.get(folder).filter(|_| !listed.contains(folder)) else { continue };
            let (info, cause) = (self.info(Skill::of_source(folder, source)), "it was removed from this workspace");
            statuses.push(SkillStatus { info, standing: Standing::Removed, cause: Some(cause.into()) });
        }
        statuses.extend(skipped.into_iter().map(|skipped| self.unloaded(skipped)));
        Ok(statuses)
    }

    /// It has no header to go by, so its folder names it.
    fn unloaded(&self, Skipped { path, reason }: Skipped) -> SkillStatus {
        let folder = path.parent().filter(|_| path.ends_with(MANIFEST)).unwrap_or(&path);
        let name = folder.file_name().map_or(folder, Path::new).display().to_string();
        let (standing, path) = match path.strip_prefix(&self.copies.host_workdir) {
            Ok(inner) => (Standing::Broken, self.copies.workdir.join(inner)),
            Err(_) => (Standing::Skipped, path),
        };
        let (description, hidden, warnings) = Default::default();
        let info = SkillInfo { name, description, path: path.display().to_string(), hidden, warnings };
        SkillStatus { info, standing, cause: Some(reason) }
    }
}
