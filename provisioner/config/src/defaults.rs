//! Default paths and the default workspace id.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use napbox_mcp_config::Surroundings;
use napbox_shared::{WorkspaceId, sha256_hex};

/// The user's own file, which need not exist.
pub fn config_file(surroundings: &Surroundings) -> Option<PathBuf> {
    Some(settings_folder(surroundings)?.join("napbox/napbox.toml"))
}

/// Where programs keep the user's settings.
pub fn settings_folder(surroundings: &Surroundings) -> Option<PathBuf> {
    user_folder(surroundings, "XDG_CONFIG_HOME", ".config")
}

pub fn state_dir(surroundings: &Surroundings) -> Result<PathBuf> {
    user_folder(surroundings, "XDG_STATE_HOME", ".local/state")
        .map(|folder| folder.join("napbox"))
        .context("there is no home folder to keep state in; set HOME or give --state-dir")
}

/// A relative value is ignored, as the XDG specification asks: it would make the current directory count.
fn user_folder(surroundings: &Surroundings, variable: &str, in_home: &str) -> Option<PathBuf> {
    let in_home = if cfg!(target_os = "macos") { "Library/Application Support" } else { in_home };
    let named = surroundings.variable(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
    named.or_else(|| Some(surroundings.home.as_ref()?.join(in_home)))
}

/// The folder's name for readability, plus a digest of its path for uniqueness. Existing workspaces are looked up by
/// this id, so the algorithm must never change.
pub fn workspace_id_of(folder: &Path) -> Result<WorkspaceId> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let words = name.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut label = words.collect::<Vec<_>>().join("-");
    label.truncate(32);
    let label = if label.is_empty() { "workspace" } else { label.trim_end_matches('-') };
    let digest = sha256_hex(folder.as_os_str().as_encoded_bytes());
    Ok(format!("{label}-{}", &digest[..12]).parse()?)
}
