//! Keeps an undo from breaking a repository that has been used since the call. Its files only make sense together.

use std::collections::BTreeSet;

use napbox_shared::tracking::{BStr, BString, ByteSlice, Change, ancestors_of};

use crate::plan::Plan;

/// The `.git` folder that `path` lies beneath.
pub fn git_folder_of(path: &[u8]) -> Option<&BStr> {
    ancestors_of(path).filter(|folder| folder.ends_with(b"/.git")).last()
}

/// Takes the removal of objects out of `wishes` wherever git has changed anything `since`, which may refer to them.
pub fn keep_objects(wishes: &mut Vec<Change>, since: &[Change]) {
    let used: BTreeSet<_> = since.iter().filter_map(|change| git_folder_of(&change.path)).collect();
    wishes.retain(|Change { path, new, .. }| {
        let inside = git_folder_of(path).filter(|folder| used.contains(folder)).map(|folder| &path[folder.len()..]);
        new.is_some() || !inside.is_some_and(|inside| inside.contains_str("/objects/") || inside.ends_with(b"/objects"))
    });
}

/// The `.git` folders in which `plan` has a conflict.
pub fn conflicted(plan: &Plan) -> BTreeSet<BString> {
    plan.conflicts.iter().filter_map(|path| git_folder_of(path)).map(BString::from).collect()
}
