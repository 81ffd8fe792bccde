//! Skills as the API shows them.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Skill, View};

/// One skill of a workspace.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SkillInfo {
    /// What the `skill` tool opens it by.
    pub name: String,
    /// When to use it.
    pub description: String,
    /// Its folder as commands see it.
    pub path: String,
    /// The model is not told of it; only the user can start it.
    pub hidden: bool,
    /// What is amiss with its `SKILL.md`.
    pub warnings: Vec<String>,
}

impl View<'_> {
    pub fn infos(&self) -> Result<Vec<SkillInfo>> {
        Ok(self.list()?.skills.into_iter().map(|skill| self.info(skill)).collect())
    }

    pub(crate) fn info(&self, Skill { name, folder, header, .. }: Skill) -> SkillInfo {
        SkillInfo {
            name,
            description: header.description.trim().into(),
            path: self.skills_path().join(folder).display().to_string(),
            hidden: header.hidden,
            warnings: header.warnings.clone(),
        }
    }
}
