//! Tells the host which paths it must not write for a caller who has no more rights than the sandbox.

use std::path::Path;

use crate::content::Content;
use crate::finder::{Finder, Judge, Rule, list, scope_in};
use crate::leads::Leads;
use crate::names::{self, Scope};
use crate::policy::Policy;
use crate::{disk, git};

/// Whether to write or delete `path` from the host, where no guard need be watching, could touch a protected file.
pub fn is_protected(policy: &Policy, path: &Path) -> bool {
    struct Meets<'a>(&'a Policy, &'a Path, bool);

    impl Judge for Meets<'_> {
        fn judge(&mut self, path: &Path, _: Rule) -> Option<Content> {
            self.note_folder(path);
            disk::read(self.0.root_of(path)?, path)
        }

        fn note_folder(&mut self, path: &Path) {
            self.2 |= path.starts_with(self.1) || self.1.starts_with(path);
        }
    }

    let Some(root) = policy.root_of(path).filter(|_| policy.covers(path)) else { return false };
    let mut leads = Leads::default();
    let mut inner = None;
    for step in path.ancestors().take_while(|step| step.starts_with(root)) {
        let scope = scope_in(root, step, policy);
        let is_skill = path.ends_with(names::SKILL_MANIFEST) && scope == Some(Scope::Client);
        let is_named = scope.is_some_and(|scope| inner.is_none_or(|name| scope.includes(name)));
        if is_skill || is_named || git::is_dot_git(step) || git::is_git_dir(step, inner) {
            return true;
        }
        leads.named.extend(list(step).into_iter().map(|name| step.join(name)).filter(|path| !git::is_sign(path)));
        inner = step.file_name();
    }
    let mut meets = Meets(policy, path, false);
    Finder::new(policy, &mut meets, &leads.links).follow(&mut leads.named);
    meets.2
}
