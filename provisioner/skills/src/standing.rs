//! What has become of each skill in one workspace.

use anyhow::Result;
use serde::Serialize;

use crate::{Skill, View};

#[derive(Serialize)]
pub struct SkillStanding {
    name: String,
    description: String,
    standing: Standing,
    hidden: bool,
    warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Standing {
    /// The host serves it, and the workspace has no copy.
    InMemory,
    Delivered,
    Edited,
    MadeInSandbox,
}

impl View<'_> {
    /// Unlike a listing, this reads every copy to its end.
    pub fn standings(&self) -> Result<Vec<SkillStanding>> {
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
        let describe = |Skill { name, folder, header, .. }| SkillStanding {
            name,
            description: header.description.trim().into(),
            standing: standing(&folder),
            hidden: header.hidden,
            warnings: header.warnings.clone(),
        };
        Ok(self.list()?.skills.into_iter().map(describe).collect())
    }
}
