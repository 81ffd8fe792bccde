//! Tells the host which paths it must not write for a caller who has no more rights than the sandbox.

use std::path::Path;

use crate::finder::{Judge, Rule, list, scope_in};
use crate::names::{self, Scope};
use crate::{Candidates, Content, Finder, Policy, disk, git};

/// Whether writing or deleting `path` from the host, perhaps with no guard running, could affect a protected file.
pub fn is_protected(policy: &Policy, path: &Path) -> bool {
    struct Overlap<'a> {
        policy: &'a Policy,
        path: &'a Path,
        is_found: bool,
    }

    impl Judge for Overlap<'_> {
        fn judge(&mut self, path: &Path, _: Rule) -> Option<Content> {
            self.note_folder(path);
            disk::read(self.policy.root_of(path)?, path)
        }

        fn note_folder(&mut self, path: &Path) {
            self.is_found |= path.starts_with(self.path) || self.path.starts_with(path);
        }
    }

    let Some(root) = policy.root_of(path).filter(|_| policy.covers(path)) else { return false };
    let mut candidates = Candidates::default();
    let mut inner = None;
    for step in path.ancestors().take_while(|step| step.starts_with(root)) {
        let scope = scope_in(root, step, policy);
        let is_skill = path.ends_with(names::SKILL_MANIFEST) && scope == Some(Scope::Client);
        let is_named = scope.is_some_and(|scope| inner.is_none_or(|name| scope.includes(name)));
        if is_skill || is_named || git::is_dot_git(step) || git::is_git_dir(step, inner) {
            return true;
        }
        candidates
            .named
            .extend(list(step).into_iter().map(|name| step.join(name)).filter(|path| !git::is_marker(path)));
        inner = step.file_name();
    }
    let mut overlap = Overlap { policy, path, is_found: false };
    Finder::new(policy, &mut overlap, &candidates.links).follow(&mut candidates.named);
    overlap.is_found
}
