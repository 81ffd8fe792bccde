//! Carries out an undo or a restore. What it is to do is on disk before the first file changes, so a kill loses nothing.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use napbox_base::{ErrorKind, read_if_present, replace_file};
use napbox_shared::tracking::{BStr, BString, ByteSlice, Change, Entry, TEMPORARY_NAME, ancestors_of};
use serde::{Deserialize, Serialize};

use super::revert::MAX_TOLD;
use super::{Call, Goal, Recorded, Recorder, Reverted};
use crate::manifest::are_alike;
use crate::plan::plan;
use crate::{Checkpoint, Flag, Kind, Lease, Line, Manifest, ObjectId, Timeline, is_own};

/// The content of [`Flag::Reverting`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Intent {
    pub tool: String,
    pub subject: String,
    pub from: ObjectId,
    pub to: ObjectId,
    /// What is stored in both, though a look would leave it out.
    pub wanted: Vec<BString>,
    /// The checkpoint whose records come back too.
    pub restored: Option<Checkpoint>,
}

impl Intent {
    pub fn read(timeline: &Timeline) -> Result<Option<Self>> {
        let json = read_if_present(&timeline.path_of(Flag::Reverting))?;
        Ok(json.map(|json| serde_json::from_slice(&json)).transpose()?)
    }

    pub fn write(&self, timeline: &Timeline) -> Result<()> {
        timeline.store.sync()?;
        replace_file(&timeline.path_of(Flag::Reverting), &serde_json::to_vec(self)?)
    }

    /// What it keeps from being collected.
    pub fn lines(self) -> [Line; 2] {
        let line = |(manifest, checkpoint)| Line { manifest, checkpoint, ..Line::default() };
        [(self.from, None), (self.to, self.restored)].map(line)
    }
}

impl Recorder {
    /// Finishes an undo or a restore that was cut short, or waits for one that another process has under way.
    pub fn finish_reverting(&mut self) -> Result<Option<Reverted>> {
        let _turn = self.timeline.lock_files()?;
        self.finish_intent()
    }

    pub(super) fn finish_intent(&mut self) -> Result<Option<Reverted>> {
        let Some(intent) = Intent::read(&self.timeline)? else { return Ok(None) };
        let reverted =
            Reverted { title: format!("The {} of checkpoint {}", intent.tool, intent.subject), ..Reverted::default() };
        self.carry_out(intent, None, reverted).map(Some)
    }

    /// `planned` is `None` where an earlier process began it.
    pub(super) fn carry_out(
        &mut self,
        intent: Intent,
        planned: Option<(Vec<Change>, Goal)>,
        mut reverted: Reverted,
    ) -> Result<Reverted> {
        let objects = &self.timeline.store.objects;
        let (from, to) = (Manifest::load(objects, intent.from)?, Manifest::load(objects, intent.to)?);
        let scope = from.changes_to(objects, &to)?;
        self.names.refuse_foreign(scope.iter().map(|change| &change.path))?;
        let guard = scope.iter().any(|change| !is_own(&change.path)).then(|| self.workspace.guard()).transpose();
        if guard.is_err() && planned.is_some() {
            self.timeline.clear(Flag::Reverting)?;
        }
        let guard = guard?;

        let outcome = match planned {
            Some((changes, goal)) => self.apply_planned(&changes, goal),
            None => self.converge(&intent, &scope, &to),
        };
        let taken_back = outcome.is_err().then(|| self.converge(&intent, &scope, &from));
        reverted.held = guard.map(|finish| finish()).unwrap_or_default();
        // If even this fails, the intent stays, and the workspace's next use tries again.
        self.failure = None;
        let conclude = |this: &mut Self, lease: &mut Lease| this.conclude(lease, &intent, &scope, outcome.is_ok());
        reverted.recorded = self.transaction(conclude)?;
        let left = outcome.with_context(|| match (&taken_back, &reverted.recorded) {
            (Some(Err(error)), Some(Recorded { number, .. })) => {
                format!("it was done in part, which checkpoint {number} has, and could not be taken back ({error:#})")
            }
            _ => "nothing was changed".into(),
        })?;
        reverted.conflicts.extend(self.names.show_first(left.iter().map(|path| path.as_bstr()), MAX_TOLD));
        Ok(reverted)
    }

    /// Returns the paths that have changed since the plan was made.
    fn apply_planned(&mut self, changes: &[Change], goal: Goal) -> Result<Vec<BString>> {
        let left = self.transaction(|this, _| this.apply(changes))?;
        if let Some(path) = left.first().filter(|_| goal == Goal::Restore) {
            let why = format!("{} changed meanwhile; stop what writes to it, and try again", self.names.show(path));
            bail!(ErrorKind::Conflict.error(why));
        }
        Ok(left)
    }

    /// Takes the paths of `scope`, in whatever state a failure left them, to `goal`. A file that is as on neither side
    /// has been changed by someone since. It stays, and is returned.
    fn converge(&mut self, intent: &Intent, scope: &[Change], goal: &Manifest) -> Result<Vec<BString>> {
        self.failure = None;
        self.transaction(|this, lease| {
            this.look(lease, &intent.wanted)?;
            this.commit(None)?;
            let folders: HashSet<&BStr> = scope.iter().flat_map(|change| ancestors_of(&change.path)).collect();
            let is_folder = |entry: &Option<Entry>| entry.as_ref().is_some_and(Entry::is_folder);
            let mut left = Vec::new();
            let mut changes = this.manifest()?.changes_to(lease.objects(), goal)?;
            changes.retain(|Change { path, old: now, new }| {
                let Ok(index) = scope.binary_search_by(|change| change.path.cmp(path)) else {
                    // A draft, or a folder that was made writable for the time.
                    let is_draft = path.rsplit_str("/").next() == Some(TEMPORARY_NAME.as_bytes()) && new.is_none();
                    return is_draft || (folders.contains(path.as_bstr()) && is_folder(now) && is_folder(new));
                };
                let is_known = now.is_none() || is_folder(now) || is_either_side(now.as_ref(), &scope[index]);
                left.extend((!is_known).then(|| path.clone()));
                is_known
            });
            let plan = plan(&this.manifest()?.within(lease.objects(), b"")?, changes, &this.names);
            Ok([left, plan.conflicts, this.apply(&plan.changes)?].concat())
        })
    }

    /// Records those of the intended changes that were made. Any other change is someone else's.
    fn conclude(
        &mut self,
        lease: &mut Lease,
        intent: &Intent,
        scope: &[Change],
        has_worked: bool,
    ) -> Result<Option<Recorded>> {
        self.look(lease, &intent.wanted)?;
        self.has_gap = false;
        if let Some(restored) = intent.restored.as_ref().filter(|_| has_worked) {
            self.workspace.restore_records(&lease.objects().read(restored.records)?)?;
        }
        let from = Manifest::load(lease.objects(), intent.from)?;
        let mut made = from.changes_to(lease.objects(), self.manifest()?)?;
        made.retain(|made| {
            let index = scope.binary_search_by(|change| change.path.cmp(&made.path));
            index.is_ok_and(|index| is_either_side(made.new.as_ref(), &scope[index]))
        });
        let to = from.with(lease, made.into_iter().map(|change| (change.path, change.new)).collect())?;
        let subject = intent.subject.clone();
        let call = Call { tool: intent.tool.clone(), subject: Box::new(move || subject.clone()), ..Call::none() };
        let recorded = self.commit_changes(lease, Kind::Call, &call, vec![(from.id, to.id)], "")?;
        self.timeline.store.sync()?;
        self.timeline.clear(Flag::Reverting)?;
        self.timeline.sync_flags().map(|()| recorded)
    }
}

fn is_either_side(entry: Option<&Entry>, Change { old, new, .. }: &Change) -> bool {
    are_alike(entry, old.as_ref()) || are_alike(entry, new.as_ref())
}
