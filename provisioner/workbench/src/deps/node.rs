//! Parses npm's files. A package is keyed by its path in `node_modules`, since it can be there several times.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Locked, Versions, folders_in, text_of};
use crate::Folder;
use crate::names::MAX_DEPTH;

const TOP: &str = "node_modules/";
const KINDS: [&str; 4] = ["dependencies", "devDependencies", "optionalDependencies", "peerDependencies"];
/// Room for the lock of some 25,000 packages.
const MAX_VALUES: usize = 500_000;

/// A run can write these files.
fn parse(text: &str) -> serde_json::Result<Value> {
    napbox_shared::json::check_count(text.as_bytes(), MAX_VALUES).and_then(|()| serde_json::from_str(text))
}

pub fn declared(manifest: &str) -> Result<BTreeSet<String>> {
    let manifest = parse(manifest)?;
    let entries = KINDS.iter().flat_map(|kind| manifest[kind].as_object().into_iter().flatten());
    Ok(entries.map(|(name, range)| format!("{name}@{}", range.as_str().unwrap_or_default())).collect())
}

/// Whether the manifest says whose install scripts may run.
pub fn lists_scripts(manifest: &str) -> bool {
    parse(manifest).is_ok_and(|manifest| manifest["allowScripts"].as_object().is_some_and(|list| !list.is_empty()))
}

fn version_of(package: &Value) -> BTreeSet<String> {
    [package["version"].as_str().unwrap_or_default().to_owned()].into()
}

pub fn locked(lock: &str) -> Result<Locked> {
    let lock = parse(lock)?;
    let mut locked = Locked::default();
    for (path, package) in lock["packages"].as_object().context("it is of npm 6; install with `update` to renew it")? {
        let Some(name) = path.strip_prefix(TOP) else { continue };
        locked.versions.insert(name.into(), version_of(package));
        if ["optional", "devOptional", "dev", "peer", "link"].iter().all(|mark| package[mark] != true) {
            locked.required.insert(name.into());
        }
    }
    Ok(locked)
}

pub fn installed(project: &Folder) -> Result<Versions> {
    let mut versions = Versions::new();
    let mut pending = vec!["node_modules".to_owned()];
    while let Some(parent) = pending.pop() {
        ensure!(parent.split('/').count() < MAX_DEPTH, "its packages lie too deep");
        for name in folders_in(project, &parent)?.iter().filter(|name| !name.starts_with('.')) {
            let path = format!("{parent}/{name}");
            if name.starts_with('@') {
                pending.push(path);
            } else if let Some(manifest) = text_of(project, format!("{path}/package.json"))? {
                let package = parse(manifest.trim_start_matches('\u{feff}')).unwrap_or_default();
                versions.insert(path[TOP.len()..].into(), version_of(&package));
                pending.push(path + "/node_modules");
            }
        }
    }
    Ok(versions)
}

pub fn manifest_for(lock: Option<&str>) -> Result<String> {
    let manifest = match lock {
        None => json!({ "name": "workbench-project", "private": true }),
        Some(lock) => parse(lock)?["packages"].get("").context("it lists no project")?.clone(),
    };
    Ok(serde_json::to_string_pretty(&manifest)? + "\n")
}
