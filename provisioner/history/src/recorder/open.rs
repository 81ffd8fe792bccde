//! The recorder's trackers: starting them from the last line, looking, and starting again after a failure.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use napbox_base::{create_private_dir, milliseconds, now_ms};
use napbox_shared::tracking::{BString, Change, Content, Entries, Folders, MAX_ENTRIES, Omission, Updates};
use rustix::time::{ClockId, clock_gettime};

use super::{Recorder, Step};
use crate::{Checkpoint, Lease, Line, Manifest, ObjectId, Timeline, is_own};

/// After a failure, the next attempt waits this many times as long as that one took.
const BACKOFF: u32 = 20;

pub(super) struct Tracking {
    /// Each with whether it has the workdir and the home.
    folders: Vec<(bool, Box<dyn Folders>)>,
    pub manifest: Manifest,
    /// The one before it, which saves reading that again.
    pub previous: Manifest,
    /// The manifest of this recorder's last line, and the log that has that.
    logged: ObjectId,
    log: Option<(u64, Option<SystemTime>)>,
}

impl Tracking {
    pub fn is_quiet(&self) -> bool {
        self.folders.iter().all(|(_, folders)| folders.is_quiet())
    }

    pub fn has_log_of(&self, timeline: &Timeline) -> bool {
        self.log == timeline.identity()
    }

    pub fn reason_for_scanning(&self) -> Option<&'static str> {
        self.folders.iter().find_map(|(_, folders)| folders.reason_for_scanning())
    }
}

impl Recorder {
    /// Runs `work` under a lease, with the trackers started. If it fails, they are dropped, and the open calls with them.
    pub(super) fn transaction<T>(&mut self, work: impl FnOnce(&mut Self, &mut Lease) -> Result<T>) -> Result<T> {
        ensure!(!self.is_closed, "its sandbox has ended");
        if let Some((_, cause)) = self.failure.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return Err(anyhow!("{cause}"));
        }
        let began = Instant::now();
        let outcome = self.timeline.store.lease().and_then(|mut lease| {
            (lease.stop, lease.files_seen) = (self.stop.clone(), self.files_seen.clone());
            self.start_if_needed(&mut lease)?;
            work(self, &mut lease)
        });
        self.failure = outcome.as_ref().err().map(|error| {
            self.tracking = None;
            self.calls.clear();
            self.has_gap = true;
            let took = began.elapsed();
            (
                Instant::now() + if took < Duration::from_millis(100) { Duration::ZERO } else { BACKOFF * took },
                format!("{error:#}"),
            )
        });
        outcome
    }

    pub(super) fn manifest(&self) -> Result<&Manifest> {
        Ok(&self.tracking.as_ref().context("the files are not tracked")?.manifest)
    }

    /// Has the next look examine every file, and so find what raises no event.
    pub(super) fn rescan(&mut self) {
        self.tracking.iter_mut().flat_map(|it| &mut it.folders).for_each(|(_, folders)| folders.rescan());
    }

    /// `None` if nothing has changed. [`commit`](Self::commit) must follow.
    pub(super) fn look(&mut self, lease: &mut Lease, wanted: &[BString]) -> Result<Option<Step>> {
        let Tracking { folders, manifest, previous, .. } =
            self.tracking.as_mut().context("the files are not tracked")?;
        let mut updates = Updates::new();
        for (_, folders) in folders {
            if !wanted.is_empty() || !folders.is_quiet() {
                updates.append(&mut folders.look(wanted, &mut **lease)?);
            }
        }
        if updates.is_empty() {
            return Ok(None);
        }
        let next = manifest.with(lease, updates)?;
        // Each tracker keeps to these by itself, but a gateway is not trusted to.
        let is_bounded = next.count() <= 2 * MAX_ENTRIES
            && next.stored_bytes() / 2 <= self.timeline.store.max_bytes.max(manifest.stored_bytes() / 2);
        ensure!(is_bounded, "the files are over `history.max_size`, or too many");
        *previous = std::mem::replace(manifest, next);
        Ok((previous.id != manifest.id).then_some((previous.id, manifest.id)))
    }

    /// Adds a line for the present manifest, unless it would say nothing new.
    pub(super) fn commit(&mut self, checkpoint: Option<Checkpoint>) -> Result<Option<Line>> {
        let tracking = self.tracking.as_mut().context("the files are not tracked")?;
        if checkpoint.is_none() && tracking.logged == tracking.manifest.id {
            return Ok(None);
        }
        let line = self.timeline.append(tracking.manifest.id, checkpoint)?;
        tracking.logged = line.manifest;
        tracking.log = tracking.log.or_else(|| self.timeline.identity());
        Ok(Some(line))
    }

    /// Returns the paths that were left since they had changed.
    pub(super) fn apply(&mut self, changes: &[Change]) -> Result<Vec<BString>> {
        let mut left = Vec::new();
        for (own, folders) in &mut self.tracking.as_mut().context("the files are not tracked")?.folders {
            let changes: Vec<_> = changes.iter().filter(|change| is_own(&change.path) == *own).cloned().collect();
            if !changes.is_empty() {
                left.append(&mut folders.apply(&changes, false, &mut self.timeline.store.objects.clone())?);
            }
        }
        Ok(left)
    }

    pub(super) fn start_if_needed(&mut self, lease: &mut Lease) -> Result<()> {
        let log = self.timeline.identity();
        if let Some(tracking) = self.tracking.as_mut().filter(|tracking| tracking.log != log) {
            // Lines were dropped, so the objects that the trackers count on may go.
            tracking.log = log;
            self.last_records = None;
            if !self.timeline.lines()?.iter().any(|line| line.manifest == tracking.logged) {
                self.tracking = None;
                self.calls.clear();
            }
        }
        if self.tracking.is_none() {
            self.last_records = None;
            self.tracking = Some(self.start(lease)?);
        }
        Ok(())
    }

    fn start(&self, lease: &mut Lease) -> Result<Tracking> {
        let objects = &self.timeline.store.objects;
        create_private_dir(&objects.folder)?;
        let log = self.timeline.identity();
        let last = self.timeline.last()?.unwrap_or_default();
        let load = || Manifest::load(objects, last.manifest).and_then(|it| Ok((it.within(objects, b"")?, it)));
        let (mut entries, manifest) = load().inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_default();
        ensure!(objects.room() > 0 || !entries.is_empty(), "the disk of the state directory is full");

        let mut updates: Updates =
            entries.extract_if(.., |path, _| !self.names.has_area_of(path)).map(|(path, _)| (path, None)).collect();
        let mut logged = manifest.id;
        if last.time_ms < boot_time_ms() {
            // A power cut may have taken what was not synced. A new line says that this has been checked.
            for (path, entry) in entries.iter_mut().filter(|(_, entry)| objects.has_lost(entry)) {
                entry.content = Content::Omitted(Omission::NoTime);
                updates.insert(path.clone(), Some(entry.clone()));
            }
            logged = ObjectId::default();
        }
        let (own, users): (Vec<_>, Vec<_>) = entries.into_iter().partition(|(path, _)| is_own(path));
        let mut folders = Vec::new();
        for (own, entries) in [(true, own), (false, users)] {
            folders.extend(self.workspace.track(own, Entries::from_iter(entries))?.map(|tracked| (own, tracked)));
        }
        Ok(Tracking { folders, manifest: manifest.with(lease, updates)?, previous: manifest, logged, log })
    }
}

/// It is too late by the time that the machine was suspended, which only causes a needless check.
fn boot_time_ms() -> i64 {
    let uptime = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
    SystemTime::now().checked_sub(uptime).map_or(now_ms(), milliseconds)
}
