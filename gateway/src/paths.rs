//! Turns the paths that a model writes into the sandbox's paths.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use napbox_shared::protocol::Settings;

/// A relative path starts at the start folder, and `~` is the sandbox's home.
pub fn resolve(settings: &Settings, path: &str) -> PathBuf {
    let in_home = path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'));
    let (base, rest) = match (in_home, settings.env.get("HOME")) {
        (Some(rest), Some(home)) => (home, rest.trim_start_matches('/')),
        _ => (&settings.start_dir, path),
    };
    Path::new(base).join(rest).components().collect()
}

/// A link that leads nowhere stays as it is.
pub fn followed(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

/// The folder in which a program is to start.
pub fn working_folder(settings: &Settings, cwd: Option<&str>) -> Result<PathBuf> {
    let folder = resolve(settings, cwd.unwrap_or_default());
    let error_context = || format!("cannot start in {}", folder.display());
    ensure!(folder.metadata().with_context(error_context)?.is_dir(), "{}: it is not a folder", error_context());
    Ok(folder)
}
