//! The tools that move files between the workspace and a project.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Call;
use crate::objects::merged;
use crate::{InnerPath, ProjectName, transfer};

/// Copy a file or folder from the workspace into a project, without reading it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Import {
    /// The project
    #[serde(alias = "project")]
    name: ProjectName,
    workspace_path: String,
    /// What it becomes; default: the project's top
    path: Option<String>,
}

pub async fn import(call: Call, Import { name, workspace_path, path }: Import) -> Result<Value> {
    let project = call.workbench.project(&name)?;
    let is_folder = path.as_deref().is_some_and(|path| path.ends_with('/'));
    let path = InnerPath::parse_unless_root(path.as_deref())?;
    let moved = transfer::import(&call.workspace, &call.context, &project, &workspace_path, path, is_folder).await?;
    Ok(merged(json!({ "project": name }), json!(moved)))
}

/// Copy a file or folder from a project into the workspace, without reading it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Export {
    /// The project
    #[serde(alias = "project")]
    name: ProjectName,
    /// What it becomes
    workspace_path: String,
    /// Default: all but its dependencies
    path: Option<String>,
}

pub async fn export(call: Call, Export { name, workspace_path, path }: Export) -> Result<Value> {
    let project = call.workbench.project(&name)?;
    let moved =
        transfer::export(&call.workspace, &project, InnerPath::parse_unless_root(path.as_deref())?, &workspace_path)
            .await?;
    Ok(merged(json!({ "project": name }), json!(moved)))
}
