//! The `watch` tool.

use anyhow::{Result, ensure};
use napbox_workspace::tool::listed_schema;
use napbox_workspace::{Arguments, Call, ToolOutput};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Id, Nothing, Wait, begin, schema_of};
use crate::wait_for;
use crate::watch::{self, Changes, Target};

const ACTIONS: &[&str] = &["add", "list", "changes", "remove"];
const DESCRIPTION: &str = "Learn which files were added, modified or deleted, by anyone and even between \
    conversations. `add` a watcher, then ask for the `changes` after the last `cursor` that you got. Folders such as \
    .git and node_modules are left out. Does not wake the sandbox.";

#[derive(Deserialize, JsonSchema)]
struct Add {
    /// A folder or a file; default: where commands start
    path: Option<String>,
    /// A workbench project, in which `path` then lies
    project: Option<String>,
    /// Such as *.py or src/**/*.rs; default: all files
    #[serde(default)]
    #[schemars(extend("aliases" = ["pattern"]))]
    patterns: Vec<String>,
    /// Default: true
    recursive: Option<bool>,
    label: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Since {
    /// Default 0: all that are kept
    #[serde(default)]
    cursor: u32,
}

pub fn schema() -> Value {
    let arguments = [listed_schema::<Add>(), listed_schema::<Id>(), listed_schema::<Since>(), listed_schema::<Wait>()];
    schema_of(DESCRIPTION, ACTIONS, &arguments)
}

pub async fn call(call: Call, mut arguments: Arguments) -> Result<ToolOutput> {
    let workspace = &call.workspace;
    Ok(ToolOutput::json(match begin(&call, &mut arguments, ACTIONS).await? {
        "add" => {
            let Add { path, project, patterns, recursive, label } = arguments.parse()?;
            let path = path.filter(|path| !path.is_empty()).unwrap_or_else(|| ".".into());
            let target =
                Target { path, project, projects: call.context.owner, patterns, recursive: recursive.unwrap_or(true) };
            let (watcher, cursor) = watch::add(workspace, target, label).await?;
            json!({ "watcher": watcher, "cursor": cursor })
        }
        "changes" => {
            let Since { cursor } = arguments.take()?;
            let wait = arguments.parse::<Wait>()?.get()?.unwrap_or_default();
            ensure!(watch::count(workspace).await? > 0, "this workspace has no watcher; `add` one first");
            let has_events = |changes: &Changes| !changes.events.is_empty();
            let waiting = wait_for(wait, || watch::changes(workspace, cursor), has_events);
            json!(call.during("Waiting for a change", waiting).await?)
        }
        "remove" => json!({ "removed": watch::remove(workspace, arguments.parse::<Id>()?.get()?).await? }),
        _ => {
            let Nothing {} = arguments.parse()?;
            json!({ "watchers": watch::list(workspace).await? })
        }
    }))
}
