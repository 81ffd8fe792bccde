//! Parses uv's files.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Locked, Versions, folders_in};
use crate::Folder;
use crate::refusal::optional;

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
    let lock: Value = toml::from_str(lock)?;
    let mut locked = Locked::default();
    let mut by_name = BTreeMap::new();
    for package in items(&lock["package"]).filter(|package| !is_the_project(package)) {
        locked.versions.entry(text(&package["name"]).into()).or_default().insert(text(&package["version"]).into());
        by_name.insert(text(&package["name"]), package);
    }
    let mut pending: Vec<&Value> = items(&lock["package"]).filter(|package| is_the_project(package)).collect();
    while let Some(package) = pending.pop() {
        for name in items(&package["dependencies"]).filter(|it| it["marker"].is_null()).map(|it| text(&it["name"])) {
            if locked.required.insert(name.into()) {
                pending.extend(by_name.get(name));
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
    let metadata = &project["metadata"];
    let mut needed = Vec::new();
    let mut extras: BTreeMap<&str, Vec<String>> =
        items(&metadata["provides-extras"]).map(|extra| (text(extra), Vec::new())).collect();
    for entry in items(&metadata["requires-dist"]) {
        // uv notes an optional dependency as one whose marker ends in `extra == 'name'`.
        match text(&entry["marker"]).rsplit_once("extra == '") {
            Some((marker, extra)) => {
                let line = requirement(entry, marker.trim_end_matches(" and "));
                extras.entry(extra.trim_end_matches('\'')).or_default().push(line);
            }
            None => needed.push(requirement(entry, text(&entry["marker"]))),
        }
    }
    let in_group = |list| items(list).map(|entry| requirement(entry, text(&entry["marker"]))).collect();
    let in_groups = groups(&metadata["requires-dev"]).map(|(group, list)| (group.as_str(), in_group(list))).collect();
    // Strings, and lists of them, are the same in JSON and in TOML.
    let mut manifest = format!(
        "[project]\nname = {}\nversion = {}\nrequires-python = {}\ndependencies = {}\n",
        project["name"],
        project.get("version").context("the project's version is dynamic")?,
        lock["requires-python"],
        json!(needed),
    );
    for (table, lists) in [("project.optional-dependencies", extras), ("dependency-groups", in_groups)] {
        let lines: Vec<String> =
            lists.iter().map(|(name, list)| format!("{} = {}", json!(name), json!(list))).collect();
        if !lines.is_empty() {
            manifest += &format!("\n[{table}]\n{}\n", lines.join("\n"));
        }
    }
    Ok(manifest + if project["source"]["editable"] == "." { "\n[tool.uv]\npackage = true\n" } else { "" })
}

fn requirement(entry: &Value, marker: &str) -> String {
    let extras = items(&entry["extras"]).map(text).collect::<Vec<_>>().join(",");
    let extras = if extras.is_empty() { extras } else { format!("[{extras}]") };
    let marker = if marker.is_empty() { String::new() } else { format!(" ; {marker}") };
    format!("{}{extras}{}{marker}", text(&entry["name"]), text(&entry["specifier"]))
}
