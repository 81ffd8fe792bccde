//! Carries out the operator's approval of a change to a protected file.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use napbox_shared::paths::resolve;

use crate::content::{Content, digest_of};
use crate::disk::{self, NameInFolder};
use crate::ledger::Approved;
use crate::requests::FileChange;
use crate::roster::Turn;

/// What came of an approval.
pub enum Applied {
    /// The file is as the request has it.
    Done,
    /// The file is no longer what the change was shown against, but this, and was left so.
    Outdated(Option<Content>),
}

/// Puts the held version in place, such that the guards that are at work take it for approved.
pub fn apply(state_dir: &Path, change: &FileChange) -> Result<Applied> {
    let FileChange { root, path, kind, owner, before, after } = change;
    let turn = Turn::take(state_dir)?;
    ensure!(owner.is_dir() && root.is_dir(), "the folder of {} is gone; deny the request", path.display());
    ensure!(
        resolve(path).links.iter().all(|link| link.location == *path),
        "the way to {} leads through a link now; deny the request",
        path.display()
    );
    let current = disk::read(root, path);
    if ![before, after].iter().any(|version| digest_of(version.as_ref()) == digest_of(current.as_ref())) {
        return Ok(Applied::Outdated(current));
    }
    let written = NameInFolder::for_writing(root, path).and_then(|entry| entry.replace(after.as_ref()));
    written.with_context(|| format!("cannot write {}", path.display()))?;
    match after.as_ref().filter(|_| turn.is_guarded(path)) {
        Some(content) => {
            let approved = Approved {
                path: path.clone(),
                kind: *kind,
                owner: owner.clone(),
                digest: content.digest(),
                staged: None,
            };
            turn.ledger.put(&approved, content)?;
        }
        None => turn.ledger.remove(path),
    }
    Ok(Applied::Done)
}
