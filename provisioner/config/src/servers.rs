//! Gathers the MCP servers from `[mcp]` and from other tools' files.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use indexmap::IndexMap;
use napbox_mcp_config::{ServerEntry, Surroundings, load_in, read_own_table};

use crate::trust::ServerFile;
use crate::{SandboxConfig, Setting, Sources, Trust};

/// The first of a name wins. `--mcp-config` comes before `[mcp]`, as flags beat the file, and `mcp_configs` after it.
pub fn read(sources: &Sources, sandbox: &SandboxConfig, trust: &mut Trust) -> Result<Vec<ServerEntry>> {
    let project = sandbox.project.as_ref().unwrap_or(&sources.surroundings.project).clone();
    let writable = sandbox.writable_folders().cloned().collect();
    let surroundings = Surroundings { project, writable, ..sources.surroundings.clone() };
    let files = sources.read_each("mcp_configs", Setting::file)?;
    let groups = files.iter().map(|file| Ok((ServerFile::Other(file), load_in(file, &surroundings)?)));
    let mut groups = groups.collect::<Result<Vec<_>>>()?;
    if let Some((own, file)) = sources.get("mcp").zip(sources.file()) {
        let position = if sources.is_overridden("mcp_configs") { groups.len() } else { 0 };
        groups.insert(position, (ServerFile::Own(file), read_own_table(&own.field, own.variables)?));
    }

    let mut entries = IndexMap::new();
    let mut waiting = HashSet::new();
    for (file, group) in groups {
        if let ServerFile::Other(path) = file {
            trust.register_file(path)?;
        }
        for (name, host_use) in &group.host_use {
            let is_used = !entries.contains_key(name);
            if !trust.review_server(file, name, host_use, is_used)? && is_used {
                waiting.insert(name.clone());
            }
        }
        for entry in group.entries {
            match entries.get(entry.name()) {
                None => drop(entries.insert(entry.name().clone(), entry)),
                Some(first) if is_same(first, &entry) => {}
                Some(_) => tracing::warn!(
                    "the MCP server {:?} is defined more than once, and the first is used; rename one to have both",
                    entry.name().as_str()
                ),
            }
        }
    }
    let flags = flags(sources)?;
    let reason = || format!("it waits for the user's approval. {}", how_to_approve(&flags));
    let effective =
        |(name, entry)| if waiting.contains(&name) { ServerEntry::Disabled { name, reason: reason() } } else { entry };
    Ok(entries.into_iter().map(effective).collect())
}

/// The flags, with absolute paths, that make another command find the same file, servers and state.
pub fn flags(sources: &Sources) -> Result<Vec<String>> {
    let mut flags = Vec::new();
    let mut add = |flag: &str, path: PathBuf| flags.extend([flag.into(), path.display().to_string()]);
    sources.file().into_iter().for_each(|file| add("--config", file.into()));
    if sources.is_overridden("mcp_configs") {
        sources.read_each("mcp_configs", Setting::file)?.into_iter().for_each(|file| add("--mcp-config", file));
    }
    for (key, flag) in [("sandbox.project", "--project"), ("state_dir", "--state-dir")] {
        if let Some(setting) = sources.get_override(key) {
            add(flag, setting.path()?);
        }
    }
    Ok(flags)
}

/// A command line with these [`flags`].
pub fn command_line(words: &str, flags: &[String]) -> String {
    let quoted = flags.iter().map(|flag| shlex::try_quote(flag).unwrap_or_default());
    quoted.fold(format!("napbox {words}"), |line, flag| format!("{line} {flag}"))
}

pub fn how_to_approve(flags: &[String]) -> String {
    let command = command_line("requests", flags);
    format!("`{command}` shows what is asked for, and `napbox approve` with the same options accepts it")
}

/// People keep one server in the files of several tools, which deserves no warning.
fn is_same(one: &ServerEntry, other: &ServerEntry) -> bool {
    matches!((one, other), (ServerEntry::Usable(one), ServerEntry::Usable(other)) if one.fingerprint == other.fingerprint)
}
