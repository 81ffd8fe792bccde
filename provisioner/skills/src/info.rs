//! Skills as the API and the dashboard show them.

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

#[derive(Serialize)]
pub struct SkillStatus {
    #[serde(flatten)]
    info: SkillInfo,
    #[serde(rename = "standing")]
    status: Status,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    /// The host serves it, and the workspace has no copy.
    InMemory,
    Delivered,
    Edited,
    MadeInSandbox,
}

impl View<'_> {
    pub fn infos(&self) -> Result<Vec<SkillInfo>> {
        Ok(self.list()?.skills.into_iter().map(|skill| self.info(skill)).collect())
    }

    fn info(&self, Skill { name, folder, header, .. }: Skill) -> SkillInfo {
        SkillInfo {
            name,
            description: header.description.trim().into(),
            path: self.skills_path().join(folder).display().to_string(),
            hidden: header.hidden,
            warnings: header.warnings.clone(),
        }
    }

    /// Unlike a listing, this reads every copy to its end.
    pub fn statuses(&self) -> Result<Vec<SkillStatus>> {
        let records = self.records()?;
        let status = |folder: &str| match records.get(folder) {
            _ if !self.copies.has(folder) => Status::InMemory,
            None => Status::MadeInSandbox,
            Some(record) if record.is_superseded => Status::InMemory,
            Some(record) if self.copies.fingerprint(folder).is_some_and(|copy| record.covers(&copy)) => {
                Status::Delivered
            }
            Some(_) => Status::Edited,
        };
        let describe = |skill: Skill| SkillStatus { status: status(&skill.folder), info: self.info(skill) };
        Ok(self.list()?.skills.into_iter().map(describe).collect())
    }
}
