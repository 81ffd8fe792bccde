//! The tools for projects and their files.

use std::io::Write;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use napbox_base::blocking;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Call;
use crate::objects::merged;
use crate::refusal::Code;
use crate::{Batch, InnerPath, Project, ProjectName, files};

const DEFAULT_PAGE: u64 = 200;
const MAX_PAGE: u64 = 5000;
/// For each project in a list of them.
const FIRST_FILES: u64 = 50;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    #[default]
    #[serde(rename = "utf-8", alias = "utf8")]
    Utf8,
    Base64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewFile {
    /// From the project's top
    path: InnerPath,
    content: String,
    #[serde(default)]
    encoding: Encoding,
}

/// Stages the files, and returns their total size.
async fn batch_of(project: &Project, files: Vec<NewFile>) -> Result<(Batch, usize)> {
    let project = project.clone();
    blocking(move || {
        let mut batch = Batch::new(&project)?;
        let mut bytes = 0;
        for NewFile { path, content, encoding } in files {
            let content = match encoding {
                Encoding::Utf8 => content.into_bytes(),
                Encoding::Base64 => {
                    BASE64_STANDARD.decode(content.split_ascii_whitespace().collect::<String>()).map_err(|error| {
                        Code::InvalidArgument.error(format!("the content of `{path}` is not base64: {error}"))
                    })?
                }
            };
            batch.add(&path, content.len() as u64)?.write_all(&content)?;
            bytes += content.len();
        }
        Ok((batch, bytes))
    })
    .await
}

/// Make a project: a folder that outlives this workspace and conversation, for code_project_run.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Create {
    /// Letters, digits and ._-
    name: ProjectName,
    #[serde(default)]
    files: Vec<NewFile>,
    /// Merge into the project if it exists
    #[serde(default)]
    overwrite: bool,
}

pub async fn create(call: Call, Create { name, files, overwrite }: Create) -> Result<Value> {
    let project = call.workbench.project_named(&name);
    let paths: Vec<InnerPath> = files.iter().map(|file| file.path.clone()).collect();
    batch_of(&project, files).await?.0.create(overwrite).await?;
    Ok(json!({ "project": name, "path": project.path.to_string_lossy(), "files": paths }))
}

/// List the projects or, with `name`, one project's files. Installed dependencies are left out.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    #[serde(alias = "project")]
    name: Option<ProjectName>,
    /// A folder in that project
    path: Option<String>,
    #[serde(default)]
    offset: u64,
    limit: Option<u64>,
}

pub fn list(call: Call, List { name, path, offset, limit }: List) -> Result<Value> {
    let path = InnerPath::parse_unless_root(path.as_deref())?;
    let limit = limit.unwrap_or(DEFAULT_PAGE).clamp(1, MAX_PAGE);
    if let Some(name) = name {
        let listing = files::list(&call.workbench.project(&name)?.open()?, path.as_ref(), offset, limit)?;
        return Ok(merged(json!({ "project": name }), json!(listing)));
    }
    if path.is_some() {
        return Err(Code::InvalidArgument.error("`path` needs the `name` of its project"));
    }
    let describe = |name: &ProjectName| {
        let project = call.workbench.project_named(name);
        let listing = project.open().and_then(|folder| files::list(&folder, None, 0, FIRST_FILES));
        let listing = listing.map_or_else(|error| json!({ "error": format!("{error:#}") }), |listing| json!(listing));
        merged(json!({ "name": name, "path": project.path.to_string_lossy() }), listing)
    };
    let names = call.workbench.project_names();
    let end = offset.saturating_add(limit);
    let projects: Vec<Value> = names.iter().skip(offset as usize).take(limit as usize).map(describe).collect();
    Ok(json!({ "count": names.len(), "projects": projects, "next_offset": (end < names.len() as u64).then_some(end) }))
}

/// Make or replace a file of a project.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteFile {
    /// The project
    #[serde(alias = "project")]
    name: ProjectName,
    /// From the project's top
    path: InnerPath,
    content: String,
    #[serde(default)]
    encoding: Encoding,
}

pub async fn write(call: Call, WriteFile { name, path, content, encoding }: WriteFile) -> Result<Value> {
    let (batch, bytes) =
        batch_of(&call.workbench.project(&name)?, vec![NewFile { path: path.clone(), content, encoding }]).await?;
    batch.merge().await?;
    Ok(json!({ "project": name, "path": path, "bytes": bytes }))
}

/// Read a file of a project, as `text` or else `base64`. If it is `truncated`, go on from `next_offset`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Read {
    /// The project
    #[serde(alias = "project")]
    name: ProjectName,
    path: InnerPath,
    /// In bytes
    #[serde(default)]
    offset: u64,
    max_bytes: Option<u64>,
}

pub fn read(call: Call, Read { name, path, offset, max_bytes }: Read) -> Result<Value> {
    let file = call.workbench.project(&name)?.open()?.file(&path)?;
    let page = files::page(file, offset, max_bytes.unwrap_or(files::DEFAULT_PAGE_BYTES))?;
    Ok(merged(json!({ "project": name, "path": path }), page))
}

/// Delete a whole project or, with `path`, one file or folder of it. Tools made from it keep working.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remove {
    /// The project
    #[serde(alias = "project")]
    name: ProjectName,
    path: Option<InnerPath>,
}

pub async fn remove(call: Call, Remove { name, path }: Remove) -> Result<Value> {
    // A folder that a run has made unreadable can still be removed.
    let project = call.workbench.project_named(&name);
    if !project.path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        project.open()?;
    }
    match &path {
        Some(path) => files::remove_path(project, path.clone()).await?,
        None => files::remove_project(project).await?,
    }
    Ok(json!({ "project": name, "removed": path.as_deref().unwrap_or(&name) }))
}
