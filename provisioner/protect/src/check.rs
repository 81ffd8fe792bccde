//! One check of all protected files: each is unchanged, or gets approved, or is restored and its change held.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use napbox_shared::file_cache::Stamp;

use crate::content::{digest_of, is_same};
use crate::finder::{Judge, Rule};
use crate::git::index::{Index, object_name};
use crate::git::{self, config, keys};
use crate::grace::{Change, Graces, Pass};
use crate::requests::Ask;
use crate::verdict::{Kind, Verdict, judge};
use crate::{Approved, Content, FileChange, Held, NameInFolder, Policy, Queue, Registry, disk};

#[derive(Default)]
pub struct History {
    /// A copy of the ledger, without file contents.
    pub approved: BTreeMap<PathBuf, Approved>,
    /// The metadata of approved files, which need not be read again until the journal reports them.
    pub stamps: HashMap<PathBuf, Stamp>,
    pub graces: Graces,
    /// The user's files, by path relative to their owner and by digest, to recognise moved or copied ones.
    originals: HashSet<(PathBuf, String)>,
}

pub struct Check<'a> {
    pub policy: &'a Policy,
    pub state_dir: &'a Path,
    pub history: &'a mut History,
    pub pass: Pass,
    /// Whether git has made a stash in this call, from which an untracked file may come back.
    pub has_stashed: bool,
    /// Locked when the first difference is found.
    pub registry: &'a mut Option<Registry>,
    pub outcome: Outcome,
}

#[derive(Default)]
pub struct Outcome {
    pub held: Vec<Held>,
    pub failures: Vec<anyhow::Error>,
    seen: HashSet<PathBuf>,
    indexes: HashMap<PathBuf, Option<Index>>,
}

impl History {
    pub fn remember(&mut self, approved: Approved) {
        self.originals.extend(as_original(&approved));
        self.approved.insert(approved.path.clone(), approved);
    }
}

impl Judge for Check<'_> {
    fn judge(&mut self, path: &Path, rule: Rule) -> Option<Content> {
        self.outcome.seen.insert(path.into());
        let stamp = stamp_of(path).filter(|_| matches!(rule.kind, Kind::Program | Kind::Skill));
        if stamp.is_some() && self.history.stamps.get(path) == stamp.as_ref() {
            return None;
        }
        let current = disk::read(self.policy.root_of(path)?, path);
        if digest_of(current.as_ref()).as_ref() == self.history.approved.get(path).map(|approved| &approved.digest) {
            self.history.stamps.extend(stamp.map(|stamp| (path.into(), stamp)));
            return current;
        }
        let decided = self.decide(path, rule).with_context(|| format!("cannot protect {}", path.display()));
        decided.unwrap_or_else(|failure| {
            self.outcome.failures.push(failure);
            None
        })
    }
}

impl Check<'_> {
    /// Judges the approved files that were not found, which have mostly been deleted.
    pub fn finish(mut self) -> Outcome {
        let missed = self.history.approved.values().filter(|approved| !self.outcome.seen.contains(&approved.path));
        for Approved { path, kind, owner, .. } in missed.cloned().collect::<Vec<_>>() {
            self.history.stamps.remove(&path);
            let before = (self.outcome.held.len(), self.outcome.failures.len());
            self.judge(&path, Rule { kind, owner: &owner });
            // A file that is as approved and was not found is no longer protected.
            let is_approved = before == (self.outcome.held.len(), self.outcome.failures.len());
            if is_approved && !self.history.graces.is_waiting(&path) {
                self.history.approved.remove(&path);
                self.history.stamps.remove(&path);
            }
        }
        self.history.graces.end_check();
        self.outcome
    }

    fn decide(&mut self, path: &Path, rule: Rule) -> Result<Option<Content>> {
        let root = self.policy.root_of(path).context("it lies in no writable folder")?;
        let registry = Registry::lock_once(self.registry, self.state_dir)?;
        let (entry, approved) = registry.ledger.get(path)?.unzip();
        self.history.approved.remove(path);
        entry.iter().for_each(|entry| self.history.remember(entry.clone()));
        let current = disk::read(root, path);
        if is_same(current.as_ref(), approved.as_ref()) {
            return Ok(current);
        }
        let suspect = registry.suspects(path).find(|member| {
            // Other sandboxes are not suspected over a program that only this one's settings name.
            let is_new = rule.owner.parent().is_none() && member.sandbox.policy.programs != self.policy.programs;
            !(is_new && entry.is_none() || member.sandbox.seals.iter().any(|it| it.has_content(path, current.as_ref())))
        });
        let Some(workspace) = suspect.map(|member| member.sandbox.policy.workspace.clone()) else {
            entry.and_then(|entry| as_original(&entry)).map(|original| self.history.originals.remove(&original));
            let staged = self.staged(path, rule, current.as_ref());
            return self.approve(path, rule, current, staged);
        };
        let verdict = match &current {
            None if is_gone(rule.owner) || rule.kind == Kind::Kept && self.has_stashed => Verdict::Harmless,
            Some(content) if approved.is_none() && self.is_copy(path, rule, content) => Verdict::Harmless,
            _ => judge((rule.kind, rule.owner), approved.as_ref(), current.as_ref(), self.policy),
        };
        let Verdict::Replace(replacement) = verdict else { return self.approve(path, rule, current, None) };
        let staged = entry.and_then(|entry| entry.staged);
        // This happens in a stash, or while pre-commit runs. git has that version, so no request is needed.
        let is_staged = staged.is_some() && current.as_ref().and_then(Content::bytes).map(object_name) == staged;
        let change = match &current {
            _ if is_staged || rule.kind == Kind::RebaseSteps => Change::Unfinished,
            None => Change::Deleted { is_at_the_top: self.policy.is_root(rule.owner) },
            Some(content) if content.bytes().is_some_and(<[u8]>::is_empty) => Change::Emptied,
            Some(_) => Change::Written { is_in_work_tree: !path.ancestors().any(git::is_dot_git) },
        };
        if self.history.graces.must_wait(path, change, self.pass) {
            return Ok(approved);
        }
        let Rule { kind, owner } = rule;
        let before = replacement.clone();
        let change =
            FileChange { root: root.into(), path: path.into(), kind, owner: owner.into(), before, after: current };
        self.hold(&workspace, change, is_staged)?;
        self.approve(path, rule, replacement.filter(|content| !matches!(content, Content::Opaque(_))), staged)
    }

    /// The object name of the staged version of the user's file, if it differs from `content`.
    fn staged(&mut self, path: &Path, rule: Rule, content: Option<&Content>) -> Option<String> {
        let bytes = content?.bytes().filter(|_| rule.kind == Kind::Program && !git::is_dot_git(rule.owner))?;
        let index = self.outcome.indexes.entry(rule.owner.into()).or_insert_with(|| Index::of(rule.owner));
        index.as_ref()?.staged(path).filter(|staged| *staged != object_name(bytes))
    }

    fn approve(
        &mut self,
        path: &Path,
        rule: Rule,
        content: Option<Content>,
        staged: Option<String>,
    ) -> Result<Option<Content>> {
        let ledger = &self.registry.as_ref().context("it is not this guard's turn")?.ledger;
        let Some(content) = content else {
            ledger.remove(path);
            self.history.approved.remove(path);
            return Ok(None);
        };
        let Rule { kind, owner } = rule;
        let approved = Approved { path: path.into(), kind, owner: owner.into(), digest: content.digest(), staged };
        if self.history.approved.get(path).is_none_or(|known| known.digest != approved.digest) {
            ledger.put(&approved, &content)?;
        }
        self.history.remember(approved);
        Ok(Some(content))
    }

    /// Moves a path that is too long to check to the top of its root, since a sandbox could hide files there.
    pub fn shorten(&mut self, path: &Path) {
        let mut shorten = || {
            let Some(root) = self.policy.root_of(path).filter(|_| self.policy.covers(path)) else { return Ok(()) };
            if Registry::lock_once(self.registry, self.state_dir)?.suspects(path).next().is_some() {
                let set_aside = Some(NameInFolder::for_writing(root, path)?.move_up(root)?);
                let summary = "a path that is too long to check, beneath".into();
                self.outcome.held.push(Held { path: root.into(), summary, request: None, set_aside });
            }
            anyhow::Ok(())
        };
        let failure = shorten().context("cannot move a path that is too long to check").err();
        self.outcome.failures.extend(failure);
    }

    /// Saves the changed version, in the queue or else beside the file, and then restores the approved one.
    fn hold(&mut self, workspace: &str, change: FileChange, is_in_git: bool) -> Result<()> {
        let can_copy = !is_in_git && !matches!(change.after, Some(Content::Opaque(_)));
        let request =
            can_copy.then(|| Queue::in_state_dir(self.state_dir).add(Some(workspace), Ask::File(change.clone())));
        let request = request.and_then(|added| added.inspect_err(|error| tracing::warn!("{error:#}")).ok());
        let entry = NameInFolder::for_writing(&change.root, &change.path)?;
        let mut held = Held::new(&change, request.map(|request| request.id));
        let now = entry.read();
        // The user may have saved the file meanwhile, or it may have become readable again.
        let is_kept = (is_in_git || held.request.is_some()) && is_same(now.as_ref(), change.after.as_ref());
        if now.is_some() && !is_kept && !is_same(now.as_ref(), change.before.as_ref()) {
            held.set_aside = Some(entry.set_aside()?);
        }
        self.outcome.held.push(held);
        Ok(entry.replace(change.before.as_ref())?)
    }

    /// Whether it is a copy of the user's own file, outside the top of a root, where programs look first.
    fn is_copy(&self, path: &Path, rule: Rule, content: &Content) -> bool {
        let top = if git::is_dot_git(rule.owner) { rule.owner.parent() } else { Some(rule.owner) };
        let name = path.strip_prefix(rule.owner).ok().filter(|_| top.is_some_and(|top| !self.policy.is_root(top)));
        // Settings that name paths change their meaning when the file moves.
        let means_the_same = |bytes| match rule.kind {
            Kind::Program | Kind::Skill => true,
            Kind::GitConfig => config::parse(bytes).is_some_and(|settings| {
                settings.iter().all(|it| !keys::is_location(it) || keys::is_harmless(it, rule.owner, self.policy))
            }),
            _ => false,
        };
        content.bytes().is_some_and(means_the_same)
            && name.is_some_and(|name| self.history.originals.contains(&(name.into(), content.digest())))
    }
}

/// Whether the repository or folder that a file belongs to has been deleted too.
fn is_gone(owner: &Path) -> bool {
    fs::symlink_metadata(owner)
        .map_or_else(|error| error.kind() != ErrorKind::PermissionDenied, |found| !found.is_dir())
}

/// A clone can contain what looks like a git directory, but never one called `.git`.
fn as_original(approved: &Approved) -> Option<(PathBuf, String)> {
    let name = approved.path.strip_prefix(&approved.owner).ok()?;
    let is_gits_own = approved.owner.ancestors().any(git::is_dot_git);
    let is_in_work_tree = approved.kind != Kind::GitConfig && !git::is_git_dir(&approved.owner, None);
    (is_gits_own || is_in_work_tree).then(|| (name.into(), approved.digest.clone()))
}

/// `None` unless every later change is sure to show in the stamp or in the journal.
fn stamp_of(path: &Path) -> Option<Stamp> {
    let found = rustix::fs::lstat(path).ok()?;
    Stamp::of(&found).filter(|_| rustix::fs::FileType::from_raw_mode(found.st_mode).is_file() && found.st_nlink == 1)
}
