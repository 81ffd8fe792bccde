//! Hints for a program that the kernel denied access to a protected folder or a hidden path.

use std::path::{Path, PathBuf};

use super::Hints;

const READ_ONLY: &[&str] = &["read-only file system", "resource busy"];

impl Hints {
    pub(super) fn protection_hint(&self, lines: &[&str]) -> Option<String> {
        let protection = self.protected.protection()?;
        let sandbox = &self.site.config().sandbox;
        let named_in = |path: &PathBuf, refusals: &[&str]| {
            let name = path.file_name()?.to_str()?;
            let is_refusal =
                |line: &&str| line.contains(name) && refusals.iter().any(|it| line.to_lowercase().contains(it));
            let root = sandbox.writable_folders().find(|root| path.starts_with(root));
            let relative = root.and_then(|root| path.strip_prefix(root).ok()).unwrap_or(Path::new(name));
            lines.iter().any(is_refusal).then(|| relative.display().to_string())
        };
        let hidden = sandbox.hide.iter().find_map(|path| named_in(path, &[READ_ONLY, &["permission denied"]].concat()));
        if let Some(path) = hidden {
            return Some(format!("Hint: the user keeps {path} from the sandbox, with `hide`. Work without it."));
        }
        let mut sealed = protection.guard.sealed().iter().filter(|folder| !sandbox.read_only.contains(folder));
        let folder = sealed.find_map(|folder| named_in(folder, READ_ONLY))?;
        Some(format!(
            "Hint: napbox holds {folder} read-only. It is protected, since git, editors or agent clients run what is in \
             it on the user's machine, outside the sandbox. Tell the user what you would change there. To let you do \
             it, the user can add it to `unprotected` under [sandbox], which holds from the next wake."
        ))
    }
}
