//! `add_skill` and `remove_skill`, with an agent's rights.

use anyhow::{Result, bail};
use async_trait::async_trait;
use serde_json::{Value, json};

use super::{Arguments, Tool, ToolOutput};
use crate::progress::Progress;
use crate::{AddedSkill, Workspace};

/// How many warnings of one skill the text shows.
const MAX_WARNINGS: usize = 5;

pub struct AddSkill;

#[async_trait]
impl Tool for AddSkill {
    fn name(&self) -> &'static str {
        "add_skill"
    }

    async fn describe(&self, _: &Workspace) -> Option<Value> {
        Some(json!({
            "description": "Add a skill to this workspace, or replace the one of that name and any edits to it. Give \
                            `path` or `content`.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "path": { "type": "string", "description": "In the workdir, a mount or the project: a folder with a SKILL.md, or a zip, .skill, tar or tar.gz of skills" },
                    "content": { "type": "string", "description": "A whole SKILL.md, with `name` and `description` in its front matter" },
                },
            },
            "annotations": { "readOnlyHint": false, "destructiveHint": true, "idempotentHint": true, "openWorldHint": false },
        }))
    }

    async fn call(&self, workspace: &Workspace, mut arguments: Arguments, _: &Progress) -> Result<ToolOutput> {
        let mut text = |spellings| anyhow::Ok(arguments.text(spellings)?.filter(|text| !text.trim().is_empty()));
        let given = (text(&["path", "source", "file_path"])?, text(&["content", "text"])?);
        arguments.finish()?;
        let mut added = match given {
            (Some(path), None) => workspace.add_own_skill(path).await?,
            (None, Some(content)) => workspace.add_skill_text(content).await?,
            _ => bail!("add_skill needs either `path`, a folder or an archive, or `content`, the text of a SKILL.md"),
        };
        added.iter_mut().for_each(|skill| skill.warnings.truncate(MAX_WARNINGS));
        let line = |AddedSkill { name, path, changed, warnings }: &AddedSkill| {
            let outcome = if *changed { "Added" } else { "Already added:" };
            let warnings: String = warnings.iter().map(|warning| format!("\nNote: {warning}")).collect();
            format!("{outcome} {name}, in {path}.{warnings}")
        };
        let text = added.iter().map(line).collect::<Vec<_>>().join("\n");
        Ok(ToolOutput::text(text).with_structured(json!({ "skills": added })))
    }
}

pub struct RemoveSkill;

#[async_trait]
impl Tool for RemoveSkill {
    fn name(&self) -> &'static str {
        "remove_skill"
    }

    async fn describe(&self, _: &Workspace) -> Option<Value> {
        Some(json!({
            "description": "Remove a skill from this workspace, with its folder and any edits to it.",
            "inputSchema": { "type": "object", "properties": { "name": { "type": "string" } }, "required": ["name"] },
            "annotations": { "readOnlyHint": false, "destructiveHint": true, "idempotentHint": true, "openWorldHint": false },
        }))
    }

    async fn call(&self, workspace: &Workspace, mut arguments: Arguments, _: &Progress) -> Result<ToolOutput> {
        let name = arguments.required_text(&["name", "skill"])?;
        arguments.finish()?;
        let removed = workspace.remove_skill(&name).await?;
        let text = if removed { "Removed it." } else { "There is no skill of that name, so nothing was removed." };
        Ok(ToolOutput::text(text).with_structured(json!({ "removed": removed })))
    }
}
