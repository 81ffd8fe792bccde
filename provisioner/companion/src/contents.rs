//! What the tabs for skills and files show. None of it wakes a sandbox, delivers a skill or counts as a use.

use std::io;

use anyhow::Result;
use napbox_base::{Error, ErrorKind};
use napbox_workspace::{
    CallContext, Download, FileContent, FileInfo, FileKind, FileList, FileQuery, Rights, WakePolicy, Workspace,
};
use serde_json::{Value, json};

const PAGE_ENTRIES: usize = 500;

pub async fn skills(workspace: &Workspace) -> Result<Value> {
    Ok(json!({ "skills": workspace.skills.read_as(WakePolicy::Never, |skills| skills.statuses()).await? }))
}

pub async fn open(workspace: &Workspace, path: &str) -> Result<Box<FileContent>, Error> {
    match workspace.files.download(&context(workspace), path).await? {
        Download::File(file) => Ok(file),
        Download::Folder => Err(ErrorKind::Invalid.error(format!("{path:?} is a folder; name a file in it"))),
    }
}

/// `item` is a path. `FOLDER//NAME` is the page of that folder which begins at that name.
pub async fn files(workspace: &Workspace, item: &str) -> Result<Value> {
    let project = workspace.config().sandbox.project.as_ref().map(|project| project.display().to_string());
    let (path, from) = item.split_once("//").unwrap_or((item, ""));
    let path = if path.is_empty() { project.as_deref().unwrap_or(".") } else { path };
    let mut content = json!({ "project": project, "path": path, "from": from });
    match list_from(workspace, path, from, PAGE_ENTRIES + 1).await {
        Ok(FileList { mut entries, incomplete, .. }) => {
            content["next"] = json!(entries.get(PAGE_ENTRIES).map(name_of));
            entries.truncate(PAGE_ENTRIES);
            content["entries"] = json!(entries);
            content["incomplete"] = incomplete.into();
        }
        Err(error) if error.io_kind() == Some(io::ErrorKind::NotADirectory) => {
            content["file"] = json!(describe(workspace, path).await?);
        }
        // Such as a sleeping sandbox's files. The way to the other folders must stay.
        Err(error) => content["refusal"] = error.to_string().into(),
    }
    Ok(content)
}

/// Opening a remote file copies all of it to this host, which its folder's entry spares.
async fn describe(workspace: &Workspace, path: &str) -> Result<FileInfo, Error> {
    if workspace.files.host_path(path).await.is_none() {
        let (folder, name) = path.rsplit_once('/').unwrap_or((".", path));
        let entry = list_from(workspace, folder, name, 1).await?.entries.pop();
        if let Some(entry) = entry.filter(|entry| name_of(entry) == name && entry.kind == FileKind::File) {
            return Ok(entry);
        }
    }
    Ok(open(workspace, path).await?.info().clone())
}

/// The entries of `folder` whose names do not sort before `from`.
async fn list_from(workspace: &Workspace, folder: &str, from: &str, limit: usize) -> Result<FileList, Error> {
    let list = async |after, limit| {
        let mut query = FileQuery::default();
        (query.after, query.limit) = (after, Some(limit));
        workspace.files.list(&context(workspace), folder, query).await
    };
    let Some(before) = just_before(from) else { return list(None, limit).await };
    // A cursor is a whole path, with the links on the way to the folder resolved.
    let first = list(None, 1).await?;
    let Some(entry) = first.entries.first() else { return Ok(first) };
    let start = entry.path.strip_suffix(name_of(entry)).unwrap_or_default();
    list(Some(format!("{start}{before}")), limit).await
}

/// What sorts before `name`, and after any other name that does.
fn just_before(name: &str) -> Option<String> {
    let mut letters = name.chars();
    let previous = (char::MIN..letters.next_back()?).next_back()?;
    Some(format!("{}{previous}{}", letters.as_str(), char::MAX))
}

fn name_of(entry: &FileInfo) -> &str {
    entry.path.rsplit('/').next().unwrap_or_default()
}

fn context(workspace: &Workspace) -> CallContext {
    workspace.context(Rights::Operator).only_reading()
}
