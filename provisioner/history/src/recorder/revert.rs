//! Undo and restore. What either is to do is on disk before the first file changes, so that a kill loses nothing.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use napbox_base::{ErrorKind, read_if_present, replace_file};
use napbox_shared::tracking::{
    BStr, BString, ByteSlice, Change, Content, Entry, Omission, TEMPORARY_NAME, ancestors_of, area_of, is_within,
    parent_of,
};
use serde::{Deserialize, Serialize};

use super::{Call, Recorded, Recorder};
use crate::manifest::are_alike;
use crate::plan::{Plan, plan, to_store_first};
use crate::{Checkpoint, Flag, Kind, Lease, Line, Manifest, ObjectId, Timeline};

const MAX_TOLD: usize = 50;
/// Before an id, it means the files as they were before that checkpoint's changes.
const BEFORE: &str = "before-";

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
    /// Such as `undo 7`.
    pub title: String,
    /// `None` if no file changed.
    pub recorded: Option<Recorded>,
    pub conflicts: Vec<String>,
    pub lacks: Vec<String>,
    /// Protected files that were put back as approved.
    pub held: Vec<String>,
}

/// The content of [`Flag::Reverting`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Intent {
    tool: String,
    subject: String,
    from: ObjectId,
    to: ObjectId,
    /// What is stored in both, though a look would leave it out.
    wanted: Vec<BString>,
    /// The checkpoint whose records come back too.
    restored: Option<Checkpoint>,
}

impl Intent {
    pub fn read(timeline: &Timeline) -> Result<Option<Self>> {
        let json = read_if_present(&timeline.path_of(Flag::Reverting))?;
        Ok(json.map(|json| serde_json::from_slice(&json)).transpose()?)
    }

    /// What it keeps from being collected.
    pub fn lines(self) -> [Line; 2] {
        [(self.from, None), (self.to, self.restored)].map(|(manifest, checkpoint)| Line {
            manifest,
            checkpoint,
            ..Line::default()
        })
    }
}

impl Timeline {
    /// Like [`find`](Self::find). The line's manifest is the one that `id` means, which may start with `before-`.
    pub fn find_state(&self, id: Option<&str>) -> Result<(Line, Checkpoint)> {
        let earlier = id.and_then(|id| id.trim().strip_prefix(BEFORE));
        let (mut line, checkpoint) = self.find(earlier.or(id))?;
        line.manifest = earlier.and(checkpoint.steps.first()).map_or(line.manifest, |(before, _)| *before);
        Ok((line, checkpoint))
    }
}

impl Recorder {
    pub fn revert(&mut self, revert: &Revert) -> Result<Reverted> {
        let _turn = self.timeline.lock_files()?;
        self.finish_intent()?;
        let _lease = self.timeline.store.lease()?;
        let id = revert.id.as_deref();
        let (line, checkpoint) =
            if revert.goal == Goal::Undo { self.timeline.find(id) } else { self.timeline.find_state(id) }?;
        let tool = if revert.goal == Goal::Undo { "undo" } else { "restore" };
        let subject = id.map_or(line.number.to_string(), |id| id.trim().into());
        if revert.goal == Goal::Undo && checkpoint.steps.is_empty() {
            bail!(
                ErrorKind::Invalid
                    .error(format!("checkpoint {subject} changed nothing; `restore` brings back its files"))
            );
        }
        let wished = self.wished(revert, &line, &checkpoint)?;
        let is_complete = revert.goal == Goal::Restore && checkpoint.steps.is_empty();
        let (plan, mut wanted) = self.transaction(|this, lease| this.plan(lease, revert, &wished, is_complete))?;

        let mut reverted = Reverted { title: format!("{tool} {subject}"), ..Reverted::default() };
        reverted.conflicts = self.names.show_first(plan.conflicts.iter().map(|path| path.as_bstr()), MAX_TOLD);
        reverted.lacks = self.lacks(revert, &wished, &plan)?;
        if let Some((path, why)) = plan.lacking.iter().find(|(_, why)| is_complete && *why != Omission::Special) {
            let lacking = self.names.omissions([(path.as_bstr(), *why)], 1).concat();
            bail!(
                ErrorKind::Conflict
                    .error(format!("nothing was restored, since that could not be undone for {lacking}"))
            );
        }
        if plan.changes.is_empty() {
            return Ok(reverted);
        }
        let objects = &self.timeline.store.objects;
        let is_lost = |entry: &Entry| entry.digest().is_some_and(|digest| !objects.contains(digest, entry.size));
        if let Some(change) = plan.changes.iter().find(|change| change.new.as_ref().is_some_and(is_lost)) {
            bail!(
                "nothing was changed, since the history's copy of {} is missing or damaged",
                self.names.show(&change.path)
            );
        }
        wanted.extend(self.left_out_by_a_look(&plan.changes));
        let restored = (revert.goal == Goal::Restore && revert.only.is_empty()).then_some(checkpoint);
        let intent = self.transaction(|this, lease| {
            let from = this.manifest()?;
            let to = from.with(lease, plan.changes.iter().map(|it| (it.path.clone(), it.new.clone())).collect())?.id;
            let intent = Intent { tool: tool.into(), subject, from: from.id, to, wanted, restored };
            this.timeline.store.sync()?;
            replace_file(&this.timeline.path_of(Flag::Reverting), &serde_json::to_vec(&intent)?).map(|()| intent)
        })?;
        self.carry_out(intent, Some((plan.changes, revert.goal)), reverted)
    }

    /// Finishes an undo or a restore that was cut short, or waits for one that another process has under way.
    pub fn finish_reverting(&mut self) -> Result<Option<Reverted>> {
        let _turn = self.timeline.lock_files()?;
        self.finish_intent()
    }

    fn finish_intent(&mut self) -> Result<Option<Reverted>> {
        let Some(intent) = Intent::read(&self.timeline)? else { return Ok(None) };
        let reverted = Reverted { title: format!("{} {}", intent.tool, intent.subject), ..Reverted::default() };
        self.carry_out(intent, None, reverted).map(Some)
    }

    fn wished(&self, revert: &Revert, line: &Line, checkpoint: &Checkpoint) -> Result<Wished> {
        let objects = &self.timeline.store.objects;
        let (wished, areas) = match revert.goal {
            Goal::Undo => {
                let reverse = |Change { path, old, new }| Change { path, old: new, new: old };
                let changes: Vec<_> = checkpoint.changes(objects)?.into_iter().map(reverse).collect();
                let areas = changes.iter().map(|change| change.path.clone()).collect();
                (Wished::Changes(changes), areas)
            }
            Goal::Restore => {
                let manifest = Manifest::load(objects, line.manifest)?;
                let areas = manifest.areas(objects)?;
                (Wished::State(manifest), areas)
            }
        };
        self.names.refuse_foreign(
            areas.iter().filter(|path| area_of(path) == area_of(&revert.only) || revert.only.is_empty()),
        )?;
        Ok(wished)
    }

    /// Also returns what had to be stored first.
    fn plan(
        &mut self,
        lease: &mut Lease,
        revert: &Revert,
        wished: &Wished,
        is_complete: bool,
    ) -> Result<(Plan, Vec<BString>)> {
        let mut wanted = Vec::new();
        loop {
            self.look_between_ends(lease, &wanted)?;
            let objects = lease.objects();
            let now = self.manifest()?.within(objects, b"")?;
            let mut wishes = match wished {
                Wished::Changes(changes) => changes.clone(),
                Wished::State(goal) => {
                    let mut changes = self.manifest()?.changes_to(objects, goal)?;
                    // A folder that the goal has in full is left out now, which hides what differs in it.
                    for (path, entry) in self.manifest()?.omitted(objects)? {
                        let new =
                            goal.get(objects, &path)?.filter(|new| new.content == Content::Folder && entry.is_folder());
                        changes.extend(new.map(|new| Change { path, old: Some(entry), new: Some(new) }));
                    }
                    changes.sort_by(|one, other| one.path.cmp(&other.path));
                    let unknown: Vec<_> = changes
                        .iter()
                        .filter(|it| parent_of(&it.path).is_none() && it.new.is_none())
                        .map(|it| it.path.clone())
                        .collect();
                    changes
                        .retain(|change| !revert.spared.iter().chain(&unknown).any(|it| is_within(&change.path, it)));
                    changes
                }
            };
            let is_needed_folder = |it: &Change| is_within(&revert.only, &it.path) && it.old.is_none();
            wishes.retain(|it| {
                !self.names.is_excluded(&it.path) && (is_within(&it.path, &revert.only) || is_needed_folder(it))
            });
            let to_store = to_store_first(&now, &wishes, is_complete);
            if !wanted.is_empty() || to_store.is_empty() {
                return Ok((plan(&now, wishes, &self.names), wanted));
            }
            wanted = to_store;
        }
    }

    /// What stays as it is for want of a copy, and for a restore all else that its goal has no copy of.
    fn lacks(&self, revert: &Revert, wished: &Wished, plan: &Plan) -> Result<Vec<String>> {
        let objects = &self.timeline.store.objects;
        let mut lacking: std::collections::BTreeMap<_, _> = plan.lacking.iter().cloned().collect();
        let mut areas = Vec::new();
        if let Wished::State(goal) = wished {
            let omitted = goal.omitted(objects)?.into_iter().filter(|(path, _)| is_within(path, &revert.only));
            lacking.extend(
                omitted.filter_map(|(path, entry)| {
                    Some((path, entry.omission().filter(|why| *why != Omission::Special)?))
                }),
            );
            for (area, _) in
                self.names.places.iter().filter(|(path, _)| parent_of(path).is_none() && is_within(path, &revert.only))
            {
                areas.extend(
                    goal.get(objects, area)?.is_none().then(|| format!("{} (not covered then)", self.names.show(area))),
                );
            }
        }
        areas.dedup();
        Ok([self.names.omissions(lacking.iter().map(|(path, why)| (path.as_bstr(), *why)), MAX_TOLD), areas].concat())
    }

    /// The large files that the `changes` make, and the outermost folders, which may hold rebuildable ones.
    fn left_out_by_a_look(&self, changes: &[Change]) -> Vec<BString> {
        let is_folder = |entry: &Option<Entry>| entry.as_ref().is_some_and(Entry::is_folder);
        let folders: HashSet<&BStr> =
            changes.iter().filter(|it| is_folder(&it.new) && !is_folder(&it.old)).map(|it| it.path.as_bstr()).collect();
        let is_large =
            |it: &&Change| it.old.iter().chain(&it.new).any(|entry| entry.size > self.timeline.store.max_file_bytes);
        let outermost =
            folders.iter().copied().filter(|folder| !parent_of(folder).is_some_and(|it| folders.contains(it)));
        outermost
            .chain(changes.iter().filter(is_large).map(|change| change.path.as_bstr()))
            .map(BString::from)
            .collect()
    }

    /// `planned` is `None` where an earlier process began it.
    fn carry_out(
        &mut self,
        intent: Intent,
        planned: Option<(Vec<Change>, Goal)>,
        mut reverted: Reverted,
    ) -> Result<Reverted> {
        let objects = self.timeline.store.objects.clone();
        let (from, to) = (Manifest::load(&objects, intent.from)?, Manifest::load(&objects, intent.to)?);
        let scope = from.changes_to(&objects, &to)?;
        self.names.refuse_foreign(scope.iter().map(|change| &change.path))?;
        let guard = scope.iter().any(|change| !crate::is_own(&change.path)).then(|| self.workspace.guard()).transpose();
        let guard = guard.inspect_err(|_| _ = planned.is_some().then(|| self.timeline.clear(Flag::Reverting)))?;

        let is_whole_or_nothing = planned.as_ref().is_some_and(|(_, goal)| *goal == Goal::Restore);
        let outcome = match planned {
            Some((changes, _)) => self.transaction(|this, _| this.apply(&changes)),
            None => self.transaction(|this, lease| this.converge(lease, &intent, &scope, &to)),
        };
        let outcome =
            outcome.and_then(|left| match left.first() {
                Some(path) if is_whole_or_nothing => bail!(ErrorKind::Conflict.error(format!(
                    "{} changed meanwhile; stop what writes to it, and try again",
                    self.names.show(path)
                ))),
                _ => Ok(left),
            });
        self.failure = None;
        let taken_back =
            outcome.is_err().then(|| self.transaction(|this, lease| this.converge(lease, &intent, &scope, &from)));
        reverted.held = guard.map(|finish| finish()).unwrap_or_default();
        // If even this fails, the intent stays, and the workspace's next use tries again.
        self.failure = None;
        reverted.recorded = self.transaction(|this, lease| {
            this.look(lease, &intent.wanted)?;
            this.has_gap = false;
            let subject = intent.subject.clone();
            let call = Call { tool: intent.tool.clone(), subject: Box::new(move || subject.clone()) };
            if let Some(restored) = intent.restored.as_ref().filter(|_| outcome.is_ok()) {
                this.workspace.restore_records(&objects.read(restored.records)?)?;
            }
            let steps = vec![(intent.from, this.manifest()?.id)];
            let steps = if matches!(taken_back, Some(Ok(_))) { Vec::new() } else { steps };
            let recorded = this.commit_changes(lease, Kind::Call, &call, steps, "")?;
            this.timeline.store.sync()?;
            this.timeline.clear(Flag::Reverting)?;
            this.timeline.sync_flags().map(|()| recorded)
        })?;
        let left = outcome.with_context(|| match (&taken_back, &reverted.recorded) {
            (Some(Err(error)), Some(Recorded { number, .. })) => {
                format!("it was done in part, which checkpoint {number} has, and could not be taken back ({error:#})")
            }
            _ => "nothing was changed".into(),
        })?;
        reverted.conflicts.extend(self.names.show_first(left.iter().map(|path| path.as_bstr()), MAX_TOLD));
        Ok(reverted)
    }

    /// Takes the paths of `scope`, in whatever state a failure left them, to `goal`. A file that is as on neither side
    /// has been changed by someone since, and stays.
    fn converge(
        &mut self,
        lease: &mut Lease,
        intent: &Intent,
        scope: &[Change],
        goal: &Manifest,
    ) -> Result<Vec<BString>> {
        self.look(lease, &intent.wanted)?;
        self.commit(None)?;
        let folders: HashSet<&BStr> = scope.iter().flat_map(|change| ancestors_of(&change.path)).collect();
        let mut left = Vec::new();
        let mut wishes = self.manifest()?.changes_to(lease.objects(), goal)?;
        wishes.retain(|Change { path, old: now, new }| {
            let is_folder = |entry: &Option<Entry>| entry.as_ref().is_some_and(Entry::is_folder);
            let Ok(index) = scope.binary_search_by(|change| change.path.cmp(path)) else {
                let is_draft = path.rsplit_str("/").next() == Some(TEMPORARY_NAME.as_bytes()) && new.is_none();
                return is_draft || (folders.contains(path.as_bstr()) && is_folder(now) && is_folder(new));
            };
            let Change { old, new, .. } = &scope[index];
            let is_known =
                now.is_none() || is_folder(now) || [old, new].iter().any(|side| are_alike(now.as_ref(), side.as_ref()));
            left.extend((!is_known).then(|| path.clone()));
            is_known
        });
        let plan = plan(&self.manifest()?.within(lease.objects(), b"")?, wishes, &self.names);
        Ok([left, plan.conflicts, self.apply(&plan.changes)?].concat())
    }
}

enum Wished {
    Changes(Vec<Change>),
    State(Manifest),
}
