//! Ties the history's [`Recorder`] to a workspace's sandbox, from its start until its processes are gone.

mod call;
mod glance;
mod mirroring;
pub mod records;
pub mod stored;
mod tracked;

use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::FutureExt;
use napbox_base::blocking;
use napbox_base::locks::{self, Lock, Mode};
use napbox_history::{Flag, Names, Recorder, Reverted, lay_out};
use napbox_sandbox::{Awake, Launch, Sandbox, hook};
use napbox_shared::protocol::Request;
use napbox_shared::task;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

use crate::mirror::has_unsent_batches;
use crate::{ProtectedFiles, Remote, Site, coverage};
pub use call::{CallRecord, FileChanges};
use tracked::{Liveness, Place, Tracked};

/// How long a call, or a sandbox's end, waits for files to be copied. With the wake it stays under ten seconds.
const MAX_WAIT: Duration = Duration::from_secs(9);

pub struct Checkpoints {
    site: Arc<Site>,
    sandbox: Arc<Sandbox>,
    remote: Arc<Remote>,
    protected: Arc<ProtectedFiles>,
    session: Mutex<Weak<Session>>,
    /// Calls of the sandbox's servers, which begin only once their server has started.
    expected: Mutex<Vec<Weak<CallRecord>>>,
    /// Held for each `write` and `edit`, so that two at once each get their own file.
    file_tools: Arc<tokio::sync::Mutex<()>>,
}

/// One sandbox's recorder.
pub struct Session {
    site: Arc<Site>,
    recorder: Arc<tokio::sync::Mutex<Recorder>>,
    liveness: Arc<Mutex<Liveness>>,
    stop: Arc<AtomicBool>,
    files_seen: Arc<AtomicU64>,
    has_first_copy: Arc<AtomicBool>,
    /// When the timeline last had it look, and how long it rests after that.
    last_glance: Mutex<Option<(Instant, Duration)>>,
}

impl Checkpoints {
    pub fn new(site: Arc<Site>, sandbox: Arc<Sandbox>, remote: Arc<Remote>, protected: Arc<ProtectedFiles>) -> Self {
        let (session, expected, file_tools) = Default::default();
        Self { site, sandbox, remote, protected, session, expected, file_tools }
    }

    /// For files that are known to be on this host: begins the first look, so that it runs beside the sandbox's start.
    pub async fn start_early(&self) -> Result<Option<Arc<Session>>> {
        let timeline = self.site.timeline();
        if !self.site.config().history.is_enabled || timeline.has(Flag::NotLaidOut) {
            return Ok(None);
        }
        self.start(Place::Host, timeline.has(Flag::Current)).await.map(Some)
    }

    /// Adds the hooks that lay out stored files and, if it `records`, keep the history. They go around the mirror's.
    pub fn add_to(self: &Arc<Self>, launch: &mut Launch, early: Option<Arc<Session>>, records: bool) {
        let workdir = launch.started.remote.as_ref().map(|remote| remote.workdir.clone());
        let is_remote = workdir.is_some();
        let slot = Arc::new(Mutex::new(early));
        let was_current = Arc::new(AtomicBool::new(false));
        let (timeline, noted) = (self.site.timeline(), was_current.clone());
        let clearing = async move {
            noted.store(timeline.clear(Flag::Current)?, Ordering::Relaxed);
            // Sleeping reads of remote files rely on the flag, so a power cut must not bring it back.
            if is_remote { blocking(move || timeline.sync_flags()).await } else { Ok(()) }
        };
        launch.on_ready.insert(0, hook(|_| clearing));

        let (this, filled) = (self.clone(), slot.clone());
        launch.on_ready.push(hook(move |awake| async move {
            let place = workdir.map_or(Place::Host, |workdir| Place::Remote(awake.clone(), workdir));
            let is_current = this.lay_out(place.clone()).await? || was_current.load(Ordering::Relaxed);
            let is_due = this.site.config().history.is_enabled || this.site.timeline().has(Flag::Reverting);
            if records && is_due && filled.lock().is_none() {
                let session = this.start(place, is_current).await?;
                *filled.lock() = Some(session);
            }
            filled.lock().iter().for_each(|session| *session.liveness.lock() = Liveness::Awake(Arc::downgrade(&awake)));
            this.finish_reverting().await;
            Ok(())
        }));

        let filled = slot.clone();
        launch.before_stop.push(hook(move |awake: Arc<Awake>| async move {
            let Some(session) = filled.lock().clone() else { return Ok(()) };
            if is_remote {
                filled.lock().take();
                let timeline = session.site.timeline();
                let close = move |recorder: &mut Recorder| {
                    recorder.close()?;
                    timeline.store.sync()?;
                    timeline.set(Flag::Current)
                };
                return session.run(close).await;
            }
            if !session.recorder.try_lock().is_ok_and(|recorder| recorder.is_quiet()) {
                let idle_time = timeout(Duration::from_secs(1), awake.ask(&Request::IdleTime)).await;
                if let Ok(Ok(idle_time)) = idle_time {
                    *session.liveness.lock() = Liveness::Ended { idle_time, at: Instant::now() };
                }
            }
            Ok(())
        }));
        let closing = async move {
            let session = slot.lock().take().filter(|_| !is_remote)?;
            session.close().await.inspect_err(|error| tracing::warn!("cannot keep the history: {error:#}")).ok()
        };
        launch.after_stop = Some(closing.map(drop).boxed());
    }

    /// Whether the workdir and the home are anywhere but in the host's folders.
    pub async fn is_elsewhere(&self) -> bool {
        self.site.timeline().has(Flag::NotLaidOut) || self.remote.has_files().await
    }

    /// Whether the history has them as they are, so that they can be read without a wake.
    pub async fn is_stored(&self) -> bool {
        let timeline = self.site.timeline();
        if timeline.has(Flag::NotLaidOut) {
            return !has_unsent_batches(&self.site.folders());
        }
        self.sandbox.finish_stopping().await;
        timeline.has(Flag::Current)
            && !timeline.has(Flag::Reverting)
            && self.site.keeps_files().await
            && self.remote.is_all_mirrored().await
    }

    /// Runs `work` with the sandbox's recorder, or else with one of its own. Files that are
    /// [elsewhere](Self::is_elsewhere) must be [stored](Self::is_stored) then, and cannot be changed.
    pub async fn with_recorder<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Recorder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.sandbox.finish_stopping().await;
        if let Some(session) = self.session() {
            return session.run(work).await;
        }
        let no_erasure = Lock::take(&self.site.folders().root, locks::AWAKE, Mode::Shared).await?;
        let place = if self.is_elsewhere().await { Place::Stored } else { Place::Host };
        let has_woken = self.site.store().record().await?.is_some_and(|record| record.backend.is_some());
        let mut recorder = self.recorder(place, None, !has_woken || self.site.timeline().has(Flag::Current)).await?;
        let site = self.site.clone();
        let working = self.site.blocking(move || {
            let _no_erasure = no_erasure;
            site.spec().make_folders()?;
            let outcome = work(&mut recorder);
            site.host.collector.start_if_due();
            outcome
        });
        working.await
    }

    /// Finishes an undo or a restore that a kill has cut short, or waits for one that is under way.
    pub async fn finish_reverting(&self) {
        if !self.site.timeline().has(Flag::Reverting) || (self.session().is_none() && self.is_elsewhere().await) {
            return;
        }
        let site = self.site.clone();
        let finishing = self.with_recorder(move |recorder| {
            let Some(reverted) = recorder.finish_reverting()? else { return Ok(()) };
            site.tell_model(&format!(
                "Note: an interrupted change of files has now been finished. {}",
                describe(&reverted)
            ))
        });
        if let Err(error) = finishing.boxed().await {
            tracing::warn!("cannot finish an undo or a restore in the workspace `{}`: {error:#}", self.site.id());
        }
    }

    /// Makes the timeline list what sandboxes have changed since their last calls, as far as that takes no wake.
    pub async fn catch_up(&self) {
        self.finish_reverting().await;
        let timeline = self.site.timeline();
        let is_behind = match self.session() {
            Some(session) => session.recorder.try_lock().is_ok_and(|recorder| !recorder.is_quiet()),
            // The last process was killed.
            None => {
                timeline.exists()
                    && !timeline.has(Flag::Current)
                    && !locks::is_awake(&self.site.folders().root)
                    && !self.is_elsewhere().await
            }
        };
        if is_behind && self.site.config().history.is_enabled {
            self.with_recorder(Recorder::catch_up_alone).await.inspect_err(|error| tracing::warn!("{error:#}")).ok();
        }
    }

    /// Records the running sandbox's files. Unlike [`catch_up`](Self::catch_up), it waits if another look is under way.
    pub async fn record_now(&self) {
        if let Some(session) = self.session().filter(|_| self.site.config().history.is_enabled) {
            session.run(Recorder::catch_up).await.inspect_err(|error| tracing::warn!("{error:#}")).ok();
        }
    }

    pub async fn names(&self) -> Result<Names> {
        let (site, workdir) = (self.site.clone(), self.site.workdir().await);
        blocking(move || Ok(coverage::names(&site.config(), workdir))).await
    }

    /// Why the running sandbox's history is slow or missing, if it is.
    pub fn trouble(&self) -> Option<String> {
        let session = self.session()?;
        let copying =
            || (!session.has_first_copy.load(Ordering::Relaxed)).then(|| "it is still making the first copy".into());
        session.recorder.try_lock().map_or_else(|_| copying(), |recorder| recorder.trouble())
    }

    fn session(&self) -> Option<Arc<Session>> {
        self.session.lock().upgrade().filter(|session| !session.stop.load(Ordering::Relaxed))
    }

    async fn recorder(
        &self,
        place: Place,
        liveness: Option<Arc<Mutex<Liveness>>>,
        is_current: bool,
    ) -> Result<Recorder> {
        let (site, remote, protected) = (self.site.clone(), self.remote.clone(), self.protected.clone());
        let tracked = Tracked { site, remote, protected, place, liveness };
        Ok(Recorder::new(self.site.timeline(), Box::new(tracked), self.names().await?, is_current))
    }

    async fn start(&self, place: Place, is_current: bool) -> Result<Arc<Session>> {
        let liveness = Arc::<Mutex<Liveness>>::default();
        let recorder = self.recorder(place, Some(liveness.clone()), is_current).await?;
        let (stop, files_seen) = (recorder.stop.clone(), recorder.files_seen.clone());
        let recorder = Arc::new(tokio::sync::Mutex::new(recorder));
        let mut first = recorder.clone().lock_owned().await;
        let session = Arc::new(Session {
            site: self.site.clone(),
            recorder,
            liveness,
            stop,
            files_seen,
            has_first_copy: Arc::default(),
            last_glance: Mutex::default(),
        });
        let (site, has_first_copy) = (self.site.clone(), session.has_first_copy.clone());
        task::spawn_blocking(move || {
            // Half of a restore is not the sandbox's doing. Finishing it makes the first look.
            if !site.timeline().has(Flag::Reverting)
                && let Err(error) = first.catch_up()
            {
                tracing::warn!("cannot keep the history of the workspace `{}`: {error:#}", site.id());
            }
            has_first_copy.store(true, Ordering::Relaxed);
            site.host.collector.start_if_due();
        });
        *self.session.lock() = Arc::downgrade(&session);
        Ok(session)
    }

    /// Returns whether the files were only in the history: a fork's, or those of storage that was lost.
    async fn lay_out(&self, place: Place) -> Result<bool> {
        let site = self.site.clone();
        if !site.timeline().has(Flag::NotLaidOut) {
            return Ok(false);
        }
        let names = self.names().await?;
        let _step = self.site.activity.begin("Laying out the workspace's files".into());
        let laying_out = self.site.blocking(move || {
            let timeline = site.timeline();
            timeline.lay_out_once(|manifest| {
                let mut entries = stored::without_mirrored(&site, manifest)?;
                let lost = entries.extract_if(.., |_, entry| timeline.store.objects.has_lost(entry));
                let lost: Vec<_> = lost.map(|(path, _)| path).collect();
                if !lost.is_empty() {
                    let lost = names.show_first(lost.iter().map(|path| path.as_ref()), 20).join(", ");
                    site.tell_model(&format!(
                        "Note: these files are lost, since their stored copies are damaged: {lost}."
                    ))?;
                }
                lay_out(&timeline.store.objects, entries, &mut *place.track(&site, Default::default(), false)?)
            })
        });
        laying_out.await.map(|_| true)
    }
}

impl Session {
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Recorder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_with(self.recorder.clone().lock_owned().await, work).await
    }

    async fn run_with<T: Send + 'static>(
        &self,
        mut recorder: OwnedMutexGuard<Recorder>,
        work: impl FnOnce(&mut Recorder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let collector = self.site.host.collector.clone();
        self.site.blocking(move || work(&mut recorder).inspect(|_| collector.start_if_due())).await
    }

    /// A copy that takes long is cut short, and the next sandbox's goes on from there.
    async fn close(&self) -> Result<()> {
        let timeline = self.site.timeline();
        let mut closing = pin!(self.run(move |recorder| recorder.close().and_then(|()| timeline.set(Flag::Current))));
        let grace = if self.has_first_copy.load(Ordering::Relaxed) { MAX_WAIT } else { Duration::from_millis(100) };
        let outcome = timeout(grace, &mut closing).await;
        self.stop.store(true, Ordering::Relaxed);
        match outcome {
            Ok(outcome) => outcome,
            Err(_) => closing.await,
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}

/// All that an undo or a restore did and left, for a person or a model.
pub fn describe(Reverted { title, recorded, conflicts, lacks, held }: &Reverted) -> String {
    let mut text = match recorded {
        Some(recorded) => format!("{title} is saved as checkpoint {}: {}.", recorded.number, recorded.summary.line),
        None => format!("{title} changed no file."),
    };
    let parts = [
        (conflicts, "Conflicts, which have changed since and stay (a restore of before-ID with a path replaces one)"),
        (lacks, "Left as they are, since the history has no copy"),
        (held, "Protected files, left as they are until the user approves (`napbox requests`)"),
    ];
    for (paths, what) in parts.into_iter().filter(|(paths, _)| !paths.is_empty()) {
        text += &format!("\n{what}: {}.", paths.join(", "));
    }
    text
}
