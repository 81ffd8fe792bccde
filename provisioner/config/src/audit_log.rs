//! Validates the `audit_log` setting.

use std::path::{Path, PathBuf};

use anyhow::Result;
use napbox_shared::resolve;

use crate::{SandboxConfig, Setting};

/// Opens the log now, so that napbox fails at startup if it cannot write it.
pub fn read(setting: &Setting, sandbox: &SandboxConfig, state_dir: &Path) -> Result<PathBuf> {
    let path = setting.path()?;
    let resolved = resolve(&path);
    let own = ["workspaces", "spares"].map(|name| resolve(&state_dir.join(name)).real);
    if let Some(folder) =
        sandbox.writable_folders().chain(&own).find(|folder| resolved.route().any(|step| step.starts_with(folder)))
    {
        let folder = folder.display();
        return Err(setting.error(format!("lies in {folder}, which the sandbox can write; name a file outside it")));
    }
    match napbox_base::open_audit_log(&path) {
        Ok(_) => Ok(path),
        Err(error) => Err(setting.error(format!("names {}, which cannot be written: {error}", path.display()))),
    }
}
