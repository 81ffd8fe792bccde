//! Keeps git in a sandbox from pruning the worktrees that it cannot see, which look deleted there.
//!
//! It uses git's own lock, which is meant for worktrees on a disk that is not mounted, and only while a sandbox works.

use std::path::{Path, PathBuf};

use napbox_shared::resolve;

use crate::{Content, NameInFolder, Policy, disk, git};

const REASON: &[u8] = b"napbox: a sandbox that cannot see this worktree is at work in its repository";

/// The lock file of each of `git_dirs` whose worktree the sandbox cannot see.
pub fn locks_for_unseen(git_dirs: &[PathBuf], policy: &Policy) -> Vec<PathBuf> {
    let is_unseen = |git_dir: &&PathBuf| {
        let link = policy.root_of(git_dir).and_then(|root| disk::read(root, &git_dir.join("gitdir")));
        link.as_ref().and_then(Content::bytes).is_some_and(|bytes| {
            let named = resolve(&git_dir.join(git::path_in(bytes)));
            let is_shown = |step: &PathBuf| {
                policy.shown.iter().any(|root| step.starts_with(root))
                    && !policy.hidden.iter().any(|hidden| step.starts_with(hidden))
            };
            named.real.exists() && !named.route().all(is_shown) && !policy.is_unguarded(&named.real)
        })
    };
    let linked = git_dirs.iter().filter(|git_dir| git_dir.parent().is_some_and(|above| above.ends_with("worktrees")));
    linked.filter(is_unseen).map(|git_dir| git_dir.join("locked")).collect()
}

/// Leaves an existing lock alone.
pub fn lock(path: &Path, policy: &Policy) {
    if let Some(Ok(entry)) = policy.root_of(path).map(|root| NameInFolder::at(root, path)) {
        entry.create(0o644, REASON).ok();
    }
}

/// Leaves the user's own lock alone.
pub fn unlock(path: &Path, policy: &Policy) {
    if let Some(Ok(entry)) = policy.root_of(path).map(|root| NameInFolder::at(root, path))
        && entry.read().as_ref().and_then(Content::bytes) == Some(REASON)
    {
        entry.clear().ok();
    }
}
