//! Undo and restore: deciding what to change. [`Intent`] carries it out.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, bail};
use napbox_base::ErrorKind;
use napbox_shared::tracking::{
    BStr, BString, ByteSlice, Change, Content, Entries, Entry, Omission, ancestors_of, area_of, is_within, parent_of,
};

use super::{Intent, Recorded, Recorder};
use crate::plan::{Plan, plan, to_store_first};
use crate::{Checkpoint, Kind, Lease, Line, Manifest, Objects, git, git_folder_of, is_own};

pub(super) const MAX_TOLD: usize = 50;

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// Reverses one checkpoint's changes, and leaves each path that has changed since.
    Undo,
    /// Makes all files as they were, or none.
    Restore,
}

pub struct Revert {
    pub goal: Goal,
    /// `None` is the newest call.
    pub id: Option<String>,
    /// The tracked path to which it is limited, or empty.
    pub only: BString,
    /// Tracked paths that a restore leaves alone.
    pub spared: Vec<BString>,
}

#[derive(Default)]
pub struct Reverted {
    /// The subject of a sentence about it.
    pub title: String,
    /// `None` if no file changed.
    pub recorded: Option<Recorded>,
    pub conflicts: Vec<String>,
    pub lacks: Vec<String>,
    /// Protected files that were put back as approved.
    pub held: Vec<String>,
}

enum Wish {
    /// `after` is the files as the call left them.
    Changes {
        changes: Vec<Change>,
        after: Manifest,
    },
    State {
        goal: Manifest,
        areas: Vec<BString>,
        is_complete: bool,
    },
}

impl Recorder {
    pub fn revert(&mut self, revert: &Revert) -> Result<Reverted> {
        let _turn = self.timeline.lock_files()?;
        self.finish_intent()?;
        let _lease = self.timeline.store.lease()?;
        let id = revert.id.as_deref();
        let (tool, (line, checkpoint)) = match revert.goal {
            Goal::Undo => ("undo", self.timeline.find(id)?),
            Goal::Restore => ("restore", self.timeline.find_state(id)?),
        };
        let subject = id.map_or(line.number.to_string(), |id| id.trim().into());
        let wish = self.wish(revert, &line, &checkpoint)?;
        let (plan, mut wanted) = self.transaction(|this, lease| this.plan(lease, revert, &wish))?;
        self.refuse_impossible(&plan, &wish)?;
        let limit = (!revert.only.is_empty()).then(|| format!(", for {} alone,", self.names.show(&revert.only)));
        let reverted = Reverted {
            title: format!("The {tool} of checkpoint {subject}{}", limit.unwrap_or_default()),
            conflicts: self.names.show_first(plan.conflicts.iter().map(|path| path.as_bstr()), MAX_TOLD),
            lacks: self.lacks(revert, &wish, &plan)?,
            ..Reverted::default()
        };
        if plan.changes.is_empty() {
            return Ok(reverted);
        }
        wanted.extend(self.left_out_by_a_look(&plan.changes));
        let restored = (revert.goal == Goal::Restore && revert.only.is_empty()).then_some(checkpoint);
        let intent = self.transaction(|this, lease| {
            let from = this.manifest()?;
            let to = from.with(lease, plan.changes.iter().map(|it| (it.path.clone(), it.new.clone())).collect())?.id;
            let intent = Intent { tool: tool.into(), subject, from: from.id, to, wanted, restored };
            intent.write(&this.timeline).map(|()| intent)
        })?;
        self.carry_out(intent, Some((plan.changes, revert.goal)), reverted)
    }

    fn wish(&self, revert: &Revert, line: &Line, checkpoint: &Checkpoint) -> Result<Wish> {
        let objects = &self.timeline.store.objects;
        let is_asked = |path: &&BString| revert.only.is_empty() || area_of(path) == area_of(&revert.only);
        if revert.goal == Goal::Restore {
            let goal = Manifest::load(objects, line.manifest)?;
            let mut areas = goal.areas(objects)?;
            // The user's folders are not forked, so a fork's beginning is no state of theirs.
            areas.retain(|area| checkpoint.kind != Kind::Base || is_own(area));
            self.names.refuse_foreign(areas.iter().filter(is_asked))?;
            return Ok(Wish::State { goal, areas, is_complete: checkpoint.kind == Kind::Named });
        }
        if checkpoint.steps.is_empty() {
            let why = format!("checkpoint {} changed nothing; `restore` brings back its files", line.number);
            bail!(ErrorKind::Invalid.error(why));
        }
        let reverse = |Change { path, old, new }| Change { path, old: new, new: old };
        let changes: Vec<_> = checkpoint.changes(objects)?.into_iter().map(reverse).collect();
        self.names.refuse_foreign(changes.iter().map(|change| &change.path).filter(is_asked))?;
        Ok(Wish::Changes { changes, after: Manifest::load(objects, line.manifest)? })
    }

    /// Also returns what had to be stored first.
    fn plan(&mut self, lease: &mut Lease, revert: &Revert, wish: &Wish) -> Result<(Plan, Vec<BString>)> {
        if revert.goal == Goal::Restore {
            self.rescan();
        }
        let mut wanted = Vec::new();
        loop {
            self.look_between_ends(lease, &wanted)?;
            let now = self.manifest()?.within(lease.objects(), b"")?;
            let mut changes = match wish {
                Wish::Changes { changes, after } => {
                    let mut changes = changes.clone();
                    git::keep_objects(&mut changes, &after.changes_to(lease.objects(), self.manifest()?)?);
                    changes
                }
                Wish::State { goal, areas, .. } => {
                    let mut changes = changes_towards(lease.objects(), self.manifest()?, goal)?;
                    changes.retain(|it| areas.iter().any(|area| area == area_of(&it.path)));
                    changes.retain(|it| !revert.spared.iter().any(|spared| is_within(&it.path, spared)));
                    keep_prepared_links(&mut changes);
                    changes
                }
            };
            let is_missing_folder = |it: &Change| is_within(&revert.only, &it.path) && it.old.is_none();
            changes.retain(|it| is_within(&it.path, &revert.only) || is_missing_folder(it));
            changes.retain(|it| !self.names.is_excluded(&it.path));
            let to_store = to_store_first(&now, &changes, wish.is_complete());
            if !wanted.is_empty() || to_store.is_empty() {
                return Ok((self.plan_around_git(&now, changes), wanted));
            }
            wanted = to_store;
        }
    }

    /// A `.git` with a conflict stays as a whole.
    fn plan_around_git(&self, now: &Entries, mut changes: Vec<Change>) -> Plan {
        let first = plan(now, changes.clone(), &self.names);
        let conflicted = git::conflicted(&first);
        if conflicted.is_empty() {
            return first;
        }
        changes.retain(|it| !conflicted.contains(git_folder_of(&it.path).unwrap_or(it.path.as_bstr())));
        let mut second = plan(now, changes, &self.names);
        second.conflicts.extend(conflicted);
        second.conflicts.sort();
        second
    }

    fn refuse_impossible(&self, plan: &Plan, wish: &Wish) -> Result<()> {
        let unstored = plan.lacking.iter().find(|(_, why)| wish.is_complete() && *why != Omission::Special);
        let is_lost = |it: &&Change| it.new.as_ref().is_some_and(|new| self.timeline.store.objects.has_lost(new));
        let why = if let Some((path, why)) = unstored {
            format!("that could not be undone for {}", self.names.omissions([(path.as_bstr(), *why)], 1).concat())
        } else if let Some(change) = plan.changes.iter().find(is_lost) {
            format!("the history's copy of {} is missing or damaged", self.names.show(&change.path))
        } else {
            return Ok(());
        };
        bail!(ErrorKind::Conflict.error(format!("nothing was changed, since {why}")))
    }

    /// What stays as it is for want of a copy, and for a restore all else that its goal has no copy of.
    fn lacks(&self, revert: &Revert, wish: &Wish, plan: &Plan) -> Result<Vec<String>> {
        let objects = &self.timeline.store.objects;
        let mut lacking: BTreeMap<_, _> = plan.lacking.iter().cloned().collect();
        let mut uncovered = Vec::new();
        if let Wish::State { goal, areas, .. } = wish {
            let is_asked = |path: &BString| is_within(path, &revert.only) && areas.iter().any(|it| it == area_of(path));
            for (path, entry) in goal.omitted(objects)?.into_iter().filter(|(path, _)| is_asked(path)) {
                let is_found = plan.changes.binary_search_by(|change| change.path.cmp(&path)).is_ok();
                lacking.extend(
                    entry.omission().filter(|why| !is_found && *why != Omission::Special).map(|why| (path, why)),
                );
            }
            uncovered = self.manifest()?.areas(objects)?;
            uncovered.retain(|area| !areas.contains(area) && is_within(area, &revert.only));
        }
        let mut lacks = self.names.omissions(lacking.iter().map(|(path, why)| (path.as_bstr(), *why)), MAX_TOLD);
        lacks.extend(uncovered.iter().map(|area| format!("{} (not part of that checkpoint)", self.names.show(area))));
        Ok(lacks)
    }

    /// The large files that the `changes` touch, and the outermost new folders, which may hold rebuildable ones.
    fn left_out_by_a_look(&self, changes: &[Change]) -> Vec<BString> {
        let is_folder = |entry: &Option<Entry>| entry.as_ref().is_some_and(Entry::is_folder);
        let new_folders = changes.iter().filter(|it| is_folder(&it.new) && !is_folder(&it.old));
        let new_folders: HashSet<&BStr> = new_folders.map(|it| it.path.as_bstr()).collect();
        let is_outermost =
            |path: &BStr| new_folders.contains(path) && !parent_of(path).is_some_and(|it| new_folders.contains(it));
        let is_large = |entry: &Entry| entry.size > self.timeline.store.max_file_bytes;
        let wanted =
            changes.iter().filter(|it| is_outermost(it.path.as_bstr()) || it.old.iter().chain(&it.new).any(is_large));
        wanted.map(|change| change.path.clone()).collect()
    }
}

impl Wish {
    fn is_complete(&self) -> bool {
        matches!(self, Self::State { is_complete: true, .. })
    }
}

/// Sorted by path.
fn changes_towards(objects: &Objects, now: &Manifest, goal: &Manifest) -> Result<Vec<Change>> {
    let mut changes = now.changes_to(objects, goal)?;
    // A folder that the goal has in full may be left out now, which hides what differs in it.
    for (path, entry) in now.omitted(objects)?.into_iter().filter(|(_, entry)| entry.is_folder()) {
        let new = goal.get(objects, &path)?.filter(|new| new.content == Content::Folder && new.mode == entry.mode);
        changes.extend(new.map(|new| Change { path, old: Some(entry), new: Some(new) }));
    }
    changes.sort_by(|one, other| one.path.cmp(&other.path));
    Ok(changes)
}

/// A checkpoint may be older than the prepared environment, whose links and their folders then stay.
fn keep_prepared_links(changes: &mut Vec<Change>) {
    let is_link = |it: &&Change| it.new.is_none() && it.old.as_ref().is_some_and(|old| old.is_prepared_link(&it.path));
    let with_folders =
        |it: &Change| ancestors_of(&it.path).map(BString::from).chain([it.path.clone()]).collect::<Vec<_>>();
    let kept: HashSet<BString> = changes.iter().filter(is_link).flat_map(with_folders).collect();
    changes.retain(|it| it.new.is_some() || !kept.contains(&it.path));
}
