//! What uv's files say.

use std::collections::BTreeSet;
use std::io::Read;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Locked, Versions, folders_in};
use crate::workbench::folder::Folder;
use crate::workbench::refusal::optional;

/// A package's name and version come first in its metadata.
const HEADER_BYTES: u64 = 4096;

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn groups(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn declared(manifest: &str) -> Result<BTreeSet<String>> {
    let manifest: Value = toml::from_str(manifest)?;
    let project = &manifest["project"];
    let mut declared: BTreeSet<String> = items(&project["dependencies"]).map(|item| text(item).into()).collect();
    for (group, list) in groups(&project["optional-dependencies"]).chain(groups(&manifest["dependency-groups"])) {
        declared.extend(items(list).map(|item| format!("{} ({group})", text(item))));
    }
    Ok(declared)
}

fn is_the_project(package: &Value) -> bool {
    package["source"]["virtual"] == "." || package["source"]["editable"] == "."
}

pub fn locked(lock: &str) -> Result<Locked> {
    let (lock, mut locked): (Value, _) = (toml::from_str(lock)?, Locked::default());
    let mut by_name = std::collections::HashMap::new();
    for package in items(&lock["package"]).filter(|package| !is_the_project(package)) {
        locked.versions.entry(text(&package["name"]).into()).or_default().insert(text(&package["version"]).into());
        by_name.insert(text(&package["name"]), package);
    }
    let mut due: Vec<&Value> = items(&lock["package"]).filter(|package| is_the_project(package)).collect();
    while let Some(package) = due.pop() {
        for name in items(&package["dependencies"]).filter(|it| it["marker"].is_null()).map(|it| text(&it["name"])) {
            if locked.required.insert(name.into()) {
                due.extend(by_name.get(name));
            }
        }
    }
    Ok(locked)
}

pub fn installed(project: &Folder) -> Result<Versions> {
    let mut versions = Versions::new();
    for python in folders_in(project, ".venv/lib")? {
        let site = format!(".venv/lib/{python}/site-packages");
        for record in folders_in(project, &site)?.iter().filter(|name| name.ends_with(".dist-info")) {
            let Some(metadata) = optional(project.file(format!("{site}/{record}/METADATA")))? else { continue };
            let mut header = Vec::new();
            metadata.take(HEADER_BYTES).read_to_end(&mut header)?;
            let header = String::from_utf8_lossy(&header);
            let field = |name: &str| header.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
            // Some tools put the version after a long licence.
            let stem = record.trim_end_matches(".dist-info");
            let (name, version) = stem.split_once('-').unwrap_or((stem, ""));
            let name = normalized(field("Name:").unwrap_or(name));
            versions.entry(name).or_default().insert(field("Version:").unwrap_or(version).into());
        }
    }
    Ok(versions)
}

fn normalized(name: &str) -> String {
    name.split(['-', '_', '.']).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-").to_lowercase()
}

pub fn manifest_for(lock: Option<&str>) -> Result<String> {
    // uv refuses a dependency that has the project's own name, and projects are often named after one.
    let Some(lock) = lock else {
        return Ok("[project]\nname = \"workbench-project\"\nversion = \"0.1.0\"\ndependencies = []\n".into());
    };
    let lock: Value = toml::from_str(lock)?;
    let project = items(&lock["package"]).find(|package| is_the_project(package)).context("it lists no project")?;
    // A list of strings is the same in JSON and in TOML.
    let requirements = |list: &Value| json!(items(list).map(requirement).collect::<Vec<_>>());
    let mut manifest = format!(
        "[project]\nname = {}\nversion = {}\nrequires-python = {}\ndependencies = {}\n",
        project["name"],
        project["version"],
        lock["requires-python"],
        requirements(&project["metadata"]["requires-dist"]),
    );
    for (index, (group, list)) in groups(&project["metadata"]["requires-dev"]).enumerate() {
        let header = if index == 0 { "\n[dependency-groups]\n" } else { "" };
        manifest += &format!("{header}{} = {}\n", json!(group), requirements(list));
    }
    Ok(manifest)
}

fn requirement(entry: &Value) -> String {
    let extras = items(&entry["extras"]).map(text).collect::<Vec<_>>().join(",");
    let extras = if extras.is_empty() { extras } else { format!("[{extras}]") };
    let marker = entry["marker"].as_str().map(|marker| format!(" ; {marker}")).unwrap_or_default();
    format!("{}{extras}{}{marker}", text(&entry["name"]), text(&entry["specifier"]))
}
