//! The files in a project that look like secrets and that git ignores, which the agent will see all the same.

use std::path::Path;

use ignore::WalkBuilder;

/// Deeper ones are more likely fixtures, and a walk must not take long.
const MAX_DEPTH: usize = 4;
const MAX_NAMED: usize = 20;
const NAMES: &[&str] =
    &[".envrc", ".netrc", ".npmrc", ".pypirc", "credentials", "credentials.json", "id_rsa", "id_ecdsa", "id_ed25519"];
const ENDINGS: &[&str] = &[".env", ".pem", ".key", ".p12", ".pfx", ".jks", ".keystore", ".tfvars", ".tfstate"];
const STARTS: &[&str] = &[".env.", "secret", ".secret", "service-account", "client_secret"];

/// Sorted, and relative to the project. git is not run, since it would obey the repository's configuration.
pub fn ignored_secrets(project: &Path) -> Vec<String> {
    let mut walk = WalkBuilder::new(project);
    walk.hidden(false).ignore(false).max_depth(Some(MAX_DEPTH)).filter_entry(|entry| entry.file_name() != ".git");
    let kept: std::collections::HashSet<_> = walk.build().flatten().map(ignore::DirEntry::into_path).collect();
    let entries = kept.iter().filter(|path| !path.is_symlink()).flat_map(std::fs::read_dir).flatten().flatten();
    let looks_secret = |name: &str| {
        NAMES.contains(&name)
            || ENDINGS.iter().any(|it| name.ends_with(it))
            || STARTS.iter().any(|it| name.starts_with(it))
    };
    let mut found: Vec<_> = entries
        .filter(|entry| entry.file_name().to_str().is_some_and(|name| looks_secret(&name.to_lowercase())))
        .map(|entry| entry.path())
        .filter(|path| !kept.contains(path) && !path.is_symlink() && !path.join("pyvenv.cfg").exists())
        .filter_map(|path| Some(path.strip_prefix(project).ok()?.to_str()?.to_owned()))
        .filter(|path| Path::new(path).components().count() <= MAX_DEPTH)
        .collect();
    found.sort();
    found.truncate(MAX_NAMED);
    found
}
