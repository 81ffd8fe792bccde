//! The tools that make, call and withdraw tools.

use std::io::Write;

use anyhow::Result;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Call;
use crate::foundry::catalogue::{self, ToolFolder, Version};
use crate::foundry::manifest::{DEFAULT_PATH, Manifest};
use crate::foundry::{self, TestedSnapshot};
use crate::objects::merged;
use crate::refusal::refuse;
use crate::{Batch, InnerPath, ProjectName, ToolName};

/// Test a snapshot of a project and, if all tests pass, publish it as the MCP tool custom_<tool_name>, which later
/// conversations get too. Later edits do not change it.
#[derive(Deserialize, JsonSchema)]
pub struct Promote {
    /// The project
    #[serde(alias = "project")]
    name: ProjectName,
    #[schemars(with = "String")]
    tool_name: Value,
    #[serde(flatten)]
    #[schemars(schema_with = "manifest_schema")]
    manifest: Map<String, Value>,
    /// Where this definition is saved in the project
    manifest_path: Option<InnerPath>,
    /// Needed to change the saved definition
    #[serde(default)]
    overwrite_manifest: bool,
    /// false: only test and save
    publish: Option<bool>,
}

/// `Manifest::parse` checks these fields. Nested objects are described in words, which is shorter than a schema.
fn manifest_schema(_: &mut SchemaGenerator) -> Schema {
    let object = |description| json!({ "type": "object", "description": description });
    let run = "{entry, lang, argv, stdin, artifacts, timeout}, as for code_project_run. In argv and stdin, {x} stands \
               for the argument x and {*} for all of them as JSON";
    let test = "{name, args, expect: {exit_code, stdout_contains, stderr_contains, artifact_contains: {path: text}}}";
    let properties = json!({
        "description": { "type": "string", "description": "For the model that will call it" },
        "input_schema": object("The JSON Schema of its arguments"),
        "run": object(run),
        "tests": { "type": "array", "items": object(test) },
        "exclude": { "type": "array", "description": "Globs of files that it does not need", "items": { "type": "string" } },
    });
    json_schema!({ "type": "object", "properties": properties, "required": ["description", "run", "tests"] })
}

pub async fn promote(call: Call, given: Promote) -> Result<Value> {
    let project = call.workbench.project(&given.name)?;
    let path = given.manifest_path.map_or_else(|| DEFAULT_PATH.parse(), Ok)?;
    let manifest = Manifest::parse(merged(json!({ "name": given.tool_name }), given.manifest.into()))?;
    let content = serde_json::to_string_pretty(&manifest)? + "\n";
    let folder = project.open()?;
    let is_saved = Manifest::read(&folder, &path).is_ok_and(|saved| json!(saved) == json!(manifest));
    if !is_saved && !given.overwrite_manifest && folder.stat(&path)?.is_some() {
        refuse!(
            AlreadyExists,
            "`{path}` exists and differs; pass `overwrite_manifest` to replace it, or another `manifest_path`"
        );
    }
    let trial = foundry::test(&project, manifest, &path).await?;
    if !is_saved {
        let mut batch = Batch::new(&project)?;
        batch.add(&path, content.len() as u64)?.write_all(content.as_bytes())?;
        batch.merge().await?;
    }
    let report = if given.publish.unwrap_or(true) { trial.publish().await? } else { trial.report };
    Ok(merged(report, json!({ "manifest_path": path, "manifest_written": !is_saved })))
}

/// The published tools with their versions, and the projects that have a tool's definition.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {}

pub fn list(call: Call, List {}: List) -> Result<Value> {
    let workbench = &call.workbench;
    let version = |it: &Version| json!({ "version": it.version, "digest": it.digest, "project": it.project, "published_at": it.published_at, "awaits_approval": !it.is_approved });
    let tools = catalogue::all(&workbench.records).into_iter().map(|(_, tool)| {
        let manifest = tool.callable(None).ok().map(|current| &current.manifest);
        json!({
            "name": tool.name.published(),
            "version": tool.current,
            "description": manifest.map(|manifest| &manifest.description),
            "input_schema": manifest.map(|manifest| &manifest.input_schema),
            "versions": tool.versions.iter().map(version).collect::<Value>(),
        })
    });
    let has_manifest = |name: &ProjectName| {
        matches!(workbench.project_named(name).open().and_then(|it| it.stat(DEFAULT_PATH)), Ok(Some(_)))
    };
    let candidates: Vec<_> = workbench.project_names().into_iter().filter(has_manifest).collect();
    Ok(json!({ "tools": tools.collect::<Value>(), "candidates": candidates }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Saved {
    #[serde(alias = "name")]
    project: ProjectName,
    manifest_path: Option<InnerPath>,
    #[schemars(skip)]
    run_tests: Option<bool>,
}

/// Run the tests of a project's saved tool definition on its present code, and publish nothing.
#[derive(Deserialize, JsonSchema)]
pub struct Validate(Saved);

pub async fn validate(call: Call, Validate(saved): Validate) -> Result<Value> {
    Ok(test_saved(call, saved).await?.report)
}

/// Test a project's present code with its saved tool definition, and publish it as the tool's next version.
#[derive(Deserialize, JsonSchema)]
pub struct Publish(Saved);

pub async fn publish(call: Call, Publish(saved): Publish) -> Result<Value> {
    test_saved(call, saved).await?.publish().await
}

/// Tests the definition that is saved in a project.
async fn test_saved(call: Call, Saved { project, manifest_path, run_tests }: Saved) -> Result<TestedSnapshot> {
    if run_tests == Some(false) {
        refuse!(InvalidArgument, "the tests cannot be skipped; leave out `run_tests`");
    }
    let project = call.workbench.project(&project)?;
    let path = manifest_path.map_or_else(|| DEFAULT_PATH.parse(), Ok)?;
    let manifest = Manifest::read(&project.open()?, &path)?;
    foundry::test(&project, manifest, &path).await
}

/// Call a published tool, also one that is not yet in your list of tools.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallTool {
    #[serde(alias = "tool", alias = "tool_name")]
    name: ToolName,
    #[serde(default, alias = "args")]
    arguments: Map<String, Value>,
    /// Default: the current one
    version: Option<u32>,
}

pub async fn call_tool(call: Call, CallTool { name, arguments, version }: CallTool) -> Result<Value> {
    foundry::call(&call.workbench, &name, version, arguments).await
}

/// Make another version of a published tool the current one.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RollBack {
    #[serde(alias = "tool", alias = "tool_name")]
    name: ToolName,
    /// Default: the one before
    version: Option<u32>,
}

pub async fn roll_back(call: Call, RollBack { name, version }: RollBack) -> Result<Value> {
    let version = ToolFolder::new(&call.workbench.records, &name).roll_back(version).await?;
    call.workbench.announce_tools().await;
    Ok(json!({ "tool": name.published(), "version": version }))
}

/// Delete a published tool with all its versions. Its project stays.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remove {
    #[serde(alias = "tool", alias = "tool_name")]
    name: ToolName,
}

pub async fn remove(call: Call, Remove { name }: Remove) -> Result<Value> {
    ToolFolder::new(&call.workbench.records, &name).remove().await?;
    call.workbench.announce_tools().await;
    Ok(json!({ "removed": name.published() }))
}
