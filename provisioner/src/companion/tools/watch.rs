//! The `watch` tool.

use anyhow::{Result, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};

use super::{begin, id, number, output, texts, wait, wait_schema};
use crate::Workspace;
use crate::companion::projects::Projects;
use crate::companion::wait_for;
use crate::companion::watch::{self, Changes, Target};
use crate::progress::Progress;
use crate::tools::{Arguments, Tool, ToolOutput};

const ACTIONS: &[&str] = &["add", "list", "changes", "remove"];

pub struct Watch;

#[async_trait]
impl Tool for Watch {
    fn name(&self) -> &'static str {
        "watch"
    }

    async fn describe(&self, _: &Workspace) -> Option<Value> {
        Some(json!({
            "description": "Learn which files were added, modified or deleted, by anyone and even between \
                conversations. `add` a watcher, then ask for the `changes` after the last `cursor` that you got. \
                Folders such as .git and node_modules are left out. Does not wake the sandbox.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "action": { "type": "string", "enum": ACTIONS },
                    "path": { "type": "string", "description": "A folder or a file; default: where commands start" },
                    "project": { "type": "string", "description": "A workbench project, in which `path` then lies" },
                    "patterns": { "type": "array", "items": { "type": "string" }, "description": "Such as *.py or src/**/*.rs; default: all files" },
                    "recursive": { "type": "boolean", "description": "Default: true" },
                    "label": { "type": "string" },
                    "id": { "type": "integer", "description": "For remove" },
                    "cursor": { "type": "integer", "minimum": 0, "description": "Default 0: all that are kept" },
                    "wait_seconds": wait_schema("The longest to wait for a change"),
                },
                "required": ["action"],
            },
            "annotations": { "readOnlyHint": false, "destructiveHint": false, "idempotentHint": true, "openWorldHint": false },
        }))
    }

    async fn call(&self, workspace: &Workspace, mut arguments: Arguments, progress: &Progress) -> Result<ToolOutput> {
        output(match begin(self.name(), workspace, &mut arguments, ACTIONS)? {
            "add" => {
                let target = Target {
                    path: arguments.text(&["path"])?.filter(|path| !path.is_empty()).unwrap_or_else(|| ".".into()),
                    project: arguments.text(&["project"])?,
                    projects: Projects::of(workspace),
                    patterns: texts(&mut arguments, &["patterns", "pattern"])?.unwrap_or_default(),
                    recursive: arguments.flag(&["recursive"])?.unwrap_or(true),
                };
                let label = arguments.text(&["label"])?;
                arguments.finish()?;
                let (watcher, cursor) = watch::add(workspace, target, label).await?;
                json!({ "watcher": watcher, "cursor": cursor })
            }
            "changes" => {
                let cursor = number(&mut arguments, &["cursor"])?.unwrap_or(0);
                let patience = wait(&mut arguments)?.unwrap_or_default();
                arguments.finish()?;
                ensure!(watch::count(workspace)? > 0, "this workspace has no watcher; `add` one first");
                let has_events = |changes: &Changes| !changes.events.is_empty();
                let waiting = wait_for(patience, || watch::changes(workspace, cursor), has_events);
                json!(progress.during("Waiting for a change", waiting).await?)
            }
            "remove" => {
                let id = id(&mut arguments)?;
                arguments.finish()?;
                json!({ "removed": watch::remove(workspace, id)? })
            }
            _ => {
                arguments.finish()?;
                json!({ "watchers": watch::list(workspace)? })
            }
        })
    }
}
