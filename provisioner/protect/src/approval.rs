//! Carries out the operator's approval of a change to a protected file.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use napbox_shared::resolve;

use crate::content::is_same;
use crate::{Approved, Content, FileChange, NameInFolder, Registry, disk};

pub enum Applied {
    /// The file now has the requested content.
    Done,
    /// The file has changed since the request was made, and was left alone. This is its content.
    Outdated(Option<Content>),
}

/// Writes the held version, and records it so that running guards treat it as approved.
pub fn apply(state_dir: &Path, change: &FileChange) -> Result<Applied> {
    let FileChange { root, path, kind, owner, before, after } = change;
    let registry = Registry::lock(state_dir)?;
    ensure!(owner.is_dir() && root.is_dir(), "the folder of {} is gone; deny the request", path.display());
    ensure!(
        resolve(path).links.iter().all(|link| link.location == *path),
        "the way to {} leads through a link now; deny the request",
        path.display()
    );
    let current = disk::read(root, path);
    if ![before, after].iter().any(|version| is_same(version.as_ref(), current.as_ref())) {
        return Ok(Applied::Outdated(current));
    }
    let written = NameInFolder::for_writing(root, path).and_then(|entry| entry.replace(after.as_ref()));
    written.with_context(|| format!("cannot write {}", path.display()))?;
    match after.as_ref().filter(|_| registry.is_guarded(path)) {
        Some(content) => {
            let digest = content.digest();
            let approved = Approved { path: path.clone(), kind: *kind, owner: owner.clone(), digest, staged: None };
            registry.ledger.put(&approved, content)?;
        }
        None => registry.ledger.remove(path),
    }
    Ok(Applied::Done)
}
