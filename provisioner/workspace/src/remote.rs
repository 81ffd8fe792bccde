//! The files that a backend keeps for a workspace: how they are found again, mirrored and destroyed.

use std::sync::{Arc, Weak};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, bail};
use futures::FutureExt;
use napbox_base::locks::{self, Lock, Mode};
use napbox_base::{blocking, printable, rfc3339};
use napbox_history::{Flag, Manifest, WORKDIR, is_own};
use napbox_sandbox::backend::{self, Backend, Identity, RemoteFiles, Spec};
use napbox_sandbox::{Awake, Launch, Sandbox, hook};
use napbox_shared::link::LinkError;
use napbox_shared::protocol::Request;
use napbox_store::{Agreement, RemoteRecord, Version};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::mirror::{Direction, has_unsent_batches};
use crate::{Mirror, Site, coverage};

const FILES_ARE_OLDER: &str = "Note: the sandbox came back with older files, so your last changes to them are missing.";
pub const FILES_LOST: &str = "The files in its workdir and home are gone, but for skills, context files and offloads.";
pub const HOW_TO_RESTORE: &str = "The `history` tool can restore those of a checkpoint.";

pub struct Remote {
    site: Arc<Site>,
    sandbox: Arc<Sandbox>,
    /// The current sandbox's mirror, if that sandbox is remote.
    mirror: Mutex<Weak<Mirror>>,
}

impl Remote {
    pub fn new(site: Arc<Site>, sandbox: Arc<Sandbox>) -> Self {
        Self { site, sandbox, mirror: Mutex::default() }
    }

    /// Whether the workspace has remote storage, so that reaching unmirrored files needs a wake.
    pub async fn has_files(&self) -> bool {
        self.site.store().remote().await.is_ok_and(|record| record.is_some_and(|record| record.storage.is_some()))
    }

    /// Whether a sandbox may have changes that the mirror lacks.
    pub async fn is_unsynced(&self) -> Result<bool> {
        Ok(self.site.store().remote().await?.is_some_and(|record| record.is_unsynced))
    }

    /// Whether it has remote storage, the host's copy is in step with that, and nothing is half on its way.
    pub async fn is_all_mirrored(&self) -> bool {
        self.has_files().await
            && self.is_unsynced().await.is_ok_and(|is_unsynced| !is_unsynced)
            && !has_unsent_batches(&self.site.folders())
            && self.site.store().agreements().await.is_ok_and(|agreements| !agreements.values().any(has_failed))
    }

    /// The mirror of the sandbox that is running, if it has one.
    pub fn mirror(&self) -> Option<Arc<Mirror>> {
        self.mirror.lock().upgrade().filter(|mirror| !mirror.awake.is_gone())
    }

    /// Syncs with a running sandbox. A sleeping one is synced when it wakes.
    pub async fn sync_if_awake(&self, direction: Direction) -> Result<()> {
        let Some(mirror) = self.mirror() else { return Ok(()) };
        match mirror.sync(direction).boxed().await {
            Err(error) if error.chain().any(is_closed_link) => Ok(()),
            outcome => outcome,
        }
    }

    /// Sends the host's changes. A failure is only logged: the changes are kept, and the next operation retries.
    pub async fn pass_on_changes(&self) {
        if let Err(error) = self.sync_if_awake(Direction::ToSandbox).await {
            tracing::warn!("{error:#}");
        }
    }

    /// The identity under which `backend` stores the files. It is recorded before the backend creates anything.
    pub async fn identity_on(&self, backend: &dyn Backend) -> Result<Identity> {
        let name = backend.kind().name();
        // A first start that failed does not tie the workspace to its backend.
        if self.site.store().remote().await?.is_some_and(|record| record.backend != name) {
            self.destroy().await?;
        }
        let fresh = Identity::new(Some(self.site.id().to_string()));
        self.site.store().record_remote(name, fresh.key.clone()).await?;
        Ok(self.site.store().remote().await?.map_or(fresh, |record| self.identity_in(record)))
    }

    /// Excludes other processes, which would otherwise write their own mirrors to the same folder.
    pub async fn lock(&self) -> Result<Lock> {
        let began = Instant::now();
        loop {
            if let Some(lock) = Lock::try_take(&self.site.folders().root, locks::REMOTE, Mode::Exclusive)? {
                return Ok(lock);
            }
            // Keep waiting: the other process's start may yet put the files on this host, where both can share them.
            if began.elapsed() > locks::RELEASE_TIMEOUT && self.has_files().await {
                bail!(self.site.refusal_while_awake("use"));
            }
            sleep(locks::RETRY).await;
        }
    }

    /// Adds hooks to `launch` that mirror the sandbox from start to stop.
    pub fn add_mirror(self: &Arc<Self>, launch: &mut Launch, files: RemoteFiles) {
        // The launch owns the mirror, so that it is dropped with the sandbox.
        let slot = Arc::new(std::sync::OnceLock::new());
        let starting = self.clone();
        let filled = slot.clone();
        launch.on_ready.push(hook(|awake| async move {
            let mirror = filled.get_or_init(|| Mirror::new(starting.site.clone(), awake, files.workdir.clone()));
            starting.attach(mirror, &files).await
        }));
        let stopping = self.clone();
        let filled = slot.clone();
        launch.before_stop.push(hook(|awake: Arc<Awake>| async move {
            // A process could otherwise change a skill after the final sync.
            awake.ask::<()>(&Request::Settle).await?;
            let Some(mirror) = filled.get() else { return Ok(()) };
            mirror.sync(Direction::Both).await?;
            *stopping.mirror.lock() = Default::default();
            stopping.record_clean_end().await
        }));
        launch.held.push(Box::new(slot));
    }

    /// For when the mirror is up to date and the sandbox is ending. Ephemeral files then end with it.
    pub async fn record_clean_end(&self) -> Result<()> {
        // The model may not yet have heard that they came back, which is no longer true.
        if !self.site.keeps_files().await && self.site.has_untold() {
            let site = self.site.clone();
            let notice = format!("Note: after that, the sandbox ended. {FILES_LOST} {HOW_TO_RESTORE}");
            blocking(move || site.tell_model(&notice)).await?;
        }
        self.site.store().record_synced().await
    }

    async fn attach(&self, mirror: &Arc<Mirror>, files: &RemoteFiles) -> Result<()> {
        let store = self.site.store();
        let before = store.remote().await?;
        let earlier = before.as_ref().and_then(|before| before.storage.as_deref());
        let is_lost = earlier.is_some_and(|earlier| !Identity::is_same_storage(earlier, &files.storage));
        if is_lost {
            store.record_setup(None).await?;
            // Ephemeral files are meant to end with a sleep, but not with an accident.
            if self.site.keeps_files().await || before.as_ref().is_some_and(|before| before.is_unsynced) {
                let site = self.site.clone();
                let workdir = files.workdir.clone();
                let agreements = store.agreements().await?.into_iter();
                let unmirrored = agreements.filter(|(_, it)| has_failed(it)).map(|(path, _)| path).collect();
                let next = match blocking(move || bring_back_from_history(&site, workdir, unmirrored)).await? {
                    true => "gets those of its last checkpoint",
                    false => "begins anew",
                };
                tracing::warn!(workspace = %self.site.id(), "its files were not found, so it {next}");
                self.sandbox.note_lost_files();
            }
        } else if files.are_older {
            tracing::warn!(workspace = %self.site.id(), "its files are those of an earlier wake, as after a failed pause");
            let site = self.site.clone();
            let advice = if site.config().history.is_enabled { HOW_TO_RESTORE } else { "" };
            blocking(move || site.tell_model(format!("{FILES_ARE_OLDER} {advice}").trim_end())).await?;
        }
        store.record_remote_start(files.storage.clone(), files.workdir.clone(), is_lost).await?;
        self.site.forget_placement();
        if before.is_some_and(|before| before.is_reset) {
            mirror.finish_reset().await?;
        }
        mirror.sync(Direction::Both).await?;
        *self.mirror.lock() = Arc::downgrade(mirror);
        Ok(())
    }

    /// Removes the workspace's remote storage. The workspace must be asleep in every process.
    pub async fn destroy(&self) -> Result<()> {
        let Some(record) = self.site.store().remote().await? else { return Ok(()) };
        let backend = backend::named(&record.backend)?;
        let has_files = record.storage.is_some();
        let spec = Spec { identity: self.identity_in(record), ..self.site.spec() };
        match backend::destroy_in_time(backend, &spec).await {
            Err(error) if has_files => return Err(error),
            // No start ever succeeded, perhaps because the backend is unreachable, so there are no files to lose.
            Err(error) => tracing::warn!("{error:#}"),
            Ok(()) => {}
        }
        self.site.store().forget_remote().await
    }

    fn identity_in(&self, record: RemoteRecord) -> Identity {
        Identity { key: record.key, workspace: Some(self.site.id().to_string()), storage: record.storage }
    }
}

/// Has the history's last files laid out, if there are any. The `unmirrored` skills and context files
/// are not among them. This blocks.
fn bring_back_from_history(site: &Site, workdir: String, unmirrored: Vec<String>) -> Result<bool> {
    let timeline = site.timeline();
    let objects = &timeline.store.objects;
    let Some(last) = timeline.last()?.filter(|_| site.config().history.is_enabled) else { return Ok(false) };
    let whole = Manifest::load(objects, last.manifest).and_then(|it| it.within(objects, b"").map(|_| it));
    let manifest = whole.inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_default();
    if manifest.get(objects, WORKDIR.as_bytes())?.is_none() {
        return Ok(false);
    }
    let omitted = manifest.omitted(objects)?;
    let omitted =
        omitted.iter().filter(|(path, _)| is_own(path)).filter_map(|(path, it)| Some((path.as_ref(), it.omission()?)));
    let mut lacks = coverage::names(&site.config(), Some(workdir)).omissions(omitted, 20);
    lacks.extend(unmirrored.iter().take(20).map(|path| format!("{} (not mirrored)", printable(path))));
    let lacks = if lacks.is_empty() { String::new() } else { format!(" It had no copy of: {}.", lacks.join(", ")) };
    let time = rfc3339(UNIX_EPOCH + Duration::from_millis(last.time_ms.unsigned_abs()));
    site.tell_model(&format!(
        "Note: the workdir and the home came back from the history, as of {time}; later changes are lost.{lacks}"
    ))?;
    timeline.set(Flag::NotLaidOut)?;
    timeline.sync_flags().map(|()| true)
}

fn has_failed(agreement: &Agreement) -> bool {
    matches!(agreement.in_sandbox, Version::Failed(_))
}

pub fn is_closed_link(cause: &(dyn std::error::Error + 'static)) -> bool {
    let wrapped = || cause.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref();
    matches!(cause.downcast_ref().or_else(wrapped), Some(LinkError::Closed))
}
