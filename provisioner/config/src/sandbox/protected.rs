//! `sandbox.hide` and `sandbox.unprotected`, and the project's files that servers on the host run.

use std::path::{Path, PathBuf};

use anyhow::Result;
use napbox_base::host_path;
use napbox_mcp_config::{Location, ServerEntry};
use napbox_shared::{is_program, is_script, resolve};

use crate::{Setting, Sources};

/// A relative path is resolved against each of `folders`. It need not exist.
pub fn paths(sources: &Sources, key: &str, folders: &[&PathBuf]) -> Result<Vec<PathBuf>> {
    let read = |setting: &Setting| {
        let alone = setting.path_within("".as_ref())?;
        if alone.is_relative() && folders.is_empty() {
            return Err(setting.error("names a path in the project, but there is none; set `project`, or remove this"));
        }
        let paths = match alone.is_absolute() {
            true => vec![alone.clone()],
            false => folders.iter().map(|folder| setting.path_within(folder)).collect::<Result<_>>()?,
        };
        // A pattern that matched nothing would look like protection.
        if alone.to_string_lossy().contains(['*', '?']) && !paths.iter().any(|path| path.exists()) {
            return Err(setting.error(format!("has {alone:?}, but takes no patterns; name each file or folder")));
        }
        Ok(paths)
    };
    Ok(sources.read_each(key, read)?.concat())
}

/// Fails if a whole folder would be hidden, or if the pool is on.
pub fn check_hidden(sources: &Sources, hidden: &[PathBuf], folders: &[&PathBuf], is_pooled: bool) -> Result<()> {
    let Some(setting) = sources.get("sandbox.hide").filter(|_| !hidden.is_empty()) else { return Ok(()) };
    if is_pooled {
        return Err(
            setting.error("cannot go with `pool.size`, whose sandboxes start before the files are known; remove one")
        );
    }
    match folders.iter().find(|folder| hidden.iter().any(|path| folder.starts_with(resolve(path).real))) {
        Some(folder) => Err(setting.error(format!("hides all of {}; name what is in it", folder.display()))),
        None => Ok(()),
    }
}

/// The programs and scripts that MCP servers on the host run. Most are out of any sandbox's reach.
pub fn host_programs(servers: &[ServerEntry]) -> Vec<PathBuf> {
    let on_host = servers.iter().filter_map(ServerEntry::usable).filter(|server| server.location == Location::Host);
    let mut programs = Vec::new();
    for launch in on_host.filter_map(|server| server.definition.launch()) {
        let folder = Path::new(launch.cwd.as_deref().unwrap_or("/"));
        if launch.command.contains('/') {
            programs.push(folder.join(&launch.command));
        } else {
            // Includes the earlier `PATH` entries, where a planted program would shadow the real one.
            let own_path = launch.env.get("PATH").map(|path| std::env::split_paths(path).collect());
            for candidate in own_path.unwrap_or_else(host_path).iter().map(|it| folder.join(it).join(&launch.command)) {
                programs.push(candidate.clone());
                if is_program(&candidate) {
                    break;
                }
            }
        }
        let is_run = |path: &PathBuf| path.is_file() && (is_script(path) || is_program(path));
        programs.extend(launch.args.iter().map(|argument| folder.join(argument)).filter(is_run));
    }
    programs
}
