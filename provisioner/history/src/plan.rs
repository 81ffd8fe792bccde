//! Decides which of some wished-for changes can be made to the files as they are now. It touches no disk.

use std::collections::{BTreeSet, HashMap};

use napbox_shared::tracking::{BString, ByteSlice, Change, Entries, Entry, Omission, ancestors_of, beneath, parent_of};

use crate::Names;
use crate::manifest::are_alike;

#[derive(Default)]
pub struct Plan {
    /// Sorted by path. Each `old` is the present entry.
    pub changes: Vec<Change>,
    /// Paths that are no longer as the wish expects.
    pub conflicts: Vec<BString>,
    /// Paths that stay as they are, since one side's content is not stored.
    pub lacking: Vec<(BString, Omission)>,
}

/// The paths that are left out now, and must be stored before `wishes` may replace them.
///
/// Removing a whole folder that can be rebuilt is worth storing it only for a goal that `is_complete`.
pub fn to_store_first(now: &Entries, wishes: &[Change], is_complete: bool) -> Vec<BString> {
    let omitted =
        |path: &[u8]| now.get(path.as_bstr()).filter(|it| it.omission().is_some_and(|why| why != Omission::Special));
    let mut wanted = BTreeSet::new();
    for Change { path, old, new } in
        wishes.iter().filter(|wish| wish.new.as_ref().is_none_or(|new| new.omission().is_none()))
    {
        let was_stored = old.as_ref().is_some_and(|old| old.omission().is_none());
        let stays_a_folder = new.as_ref().is_some_and(Entry::is_folder);
        if omitted(path).is_some_and(|entry| !entry.is_folder() || is_complete || was_stored || stays_a_folder) {
            wanted.insert(path.clone());
        }
        wanted.extend(ancestors_of(path).filter(|folder| omitted(folder).is_some()).map(BString::from));
    }
    wanted.into_iter().collect()
}

/// `wishes` are sorted by path.
pub fn plan(now: &Entries, wishes: Vec<Change>, names: &Names) -> Plan {
    let mut plan = Plan::default();
    let mut after = now.clone();
    let mut changes = Vec::new();
    let is_left_out_file = |entry: &Entry| entry.omission().is_some() && entry.kind().is_file();
    let is_any_left_out = wishes.iter().any(|wish| wish.new.as_ref().is_some_and(is_left_out_file));
    let stored = now.values().filter(|entry| is_any_left_out && entry.digest().is_some());
    let by_inode: HashMap<_, _> = stored.map(|entry| (entry.stamp.inode, entry)).collect();
    for Change { path, old, mut new } in wishes {
        // A file that was left out may since have been moved, and is stored now that its new name is to go.
        if let Some(new) = new.as_mut().filter(|new| is_left_out_file(new))
            && let Some(moved) = by_inode.get(&new.stamp.inode).filter(|moved| moved.is_same_version(new))
        {
            new.content = moved.content.clone();
        }
        let present = now.get(&path);
        let is_chmod = present.zip(new.as_ref()).is_some_and(|(present, new)| present.is_folder() && new.is_folder());
        let omission = |entry: Option<&Entry>| entry?.omission();
        let lacking = omission(new.as_ref()).or(omission(present).filter(|why| *why != Omission::Special));
        let has_parent = parent_of(&path).is_none_or(|parent| after.get(parent).is_some_and(Entry::is_folder));
        // A wake puts one at a path that a call has freed.
        let is_filler = old.is_none() && present.is_some_and(|entry| entry.is_prepared_link(&path));
        if are_alike(present, new.as_ref()) {
            continue;
        } else if !(are_alike(present, old.as_ref()) || is_filler) || (new.is_some() && !has_parent) {
            plan.conflicts.push(path);
            continue;
        } else if let Some(why) = lacking.filter(|why| !is_chmod || *why != Omission::Unreadable) {
            plan.lacking.push((path, why));
            continue;
        }
        match &new {
            Some(new) => after.insert(path.clone(), new.clone()),
            None => after.remove(&path),
        };
        changes.push(Change { path, old: present.cloned(), new });
    }
    let mut told: BTreeSet<_> = plan.lacking.iter().map(|(path, _)| path).chain(&plan.conflicts).cloned().collect();
    // A folder stays if anything stays in it. From the innermost, since that keeps those above it too.
    for change in changes.into_iter().rev() {
        let Change { path, old, new } = &change;
        let ends_a_folder = old.as_ref().filter(|old| old.is_folder() && !new.as_ref().is_some_and(Entry::is_folder));
        let inside = beneath(path);
        let holds_excluded = names.excluded.iter().any(|excluded| inside.contains(excluded));
        match ends_a_folder {
            Some(old) if holds_excluded || after.range(inside.clone()).next().is_some() => {
                if new.is_some() || told.range(inside).next().is_none() {
                    told.insert(path.clone());
                    plan.conflicts.push(path.clone());
                }
                after.insert(path.clone(), old.clone());
            }
            _ => plan.changes.push(change),
        }
    }
    plan.changes.reverse();
    plan.conflicts.sort();
    plan
}
