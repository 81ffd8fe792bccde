//! The operator's skills that some commands name, for a sandbox that belongs to no workspace.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use napbox_base::create_private_dir;

use crate::mentions::references;
use crate::{Mentions, SkillFolder, Sources};

/// By their folders, with the skills and shared folders that they refer to.
#[derive(Default)]
pub struct NamedSkills(BTreeMap<String, SkillFolder>);

impl NamedSkills {
    /// Leaves out each whose source `is_trusted` refuses.
    pub fn find(sources: &Sources, commands: &[&str], is_trusted: impl Fn(&Path) -> bool) -> Self {
        let Mentions { named: mut wanted, siblings, all } = Mentions::in_operation(commands);
        let mut named = Self::default();
        if wanted.is_empty() && !all {
            return named;
        }
        let found = sources.search();
        wanted.extend(siblings.into_iter().chain(found.skills.keys().filter(|_| all).cloned()));
        while let Some(folder) = wanted.pop_first() {
            let files = match (found.skills.get(&folder), found.shared.get(&folder)) {
                _ if named.0.contains_key(&folder) => None,
                (Some(skill), _) if is_trusted(skill.host_path()) => {
                    wanted.extend(sources.shared_by(skill).beside.into_iter().map(|(_, folder)| folder));
                    sources.files_of(skill).inspect(|files| wanted.extend(references(files)))
                }
                (None, Some(shared)) if is_trusted(shared.path()) => sources.open_shared(shared),
                _ => None,
            };
            named.0.extend(files.map(|files| (folder, files)));
        }
        named
    }

    pub fn fingerprints(&self) -> Result<BTreeMap<&String, String>> {
        let of = |(folder, files): (_, &SkillFolder)| {
            Ok((folder, files.fingerprint().with_context(|| format!("cannot read the skill {folder:?}"))?))
        };
        self.0.iter().map(of).collect()
    }

    /// Makes `skills` only if there are any.
    pub fn copy_to(&self, skills: &Path) -> Result<()> {
        self.0.iter().try_for_each(|(folder, files)| {
            create_private_dir(skills)?;
            files.copy_to(&skills.join(folder)).with_context(|| format!("cannot copy the skill {folder:?}"))
        })
    }
}
