//! A workspace whose files a backend keeps: how they are found again, mirrored and destroyed.

use std::sync::Arc;

use anyhow::{Result, bail};
use napbox_shared::protocol::Request;
use tokio::time::{Instant, sleep};

use super::Workspace;
use super::calls::is_closed_link;
use super::locks::{self, Lock, Mode};
use super::operation::{AWAKE_TIMEOUT, must_not_wake};
use crate::backend::{self, Backend, Identity, RemoteFiles, Spec};
use crate::mirror::{Direction, Mirror};
use crate::sandbox::{Awake, Launch, hook};
use crate::store::RemoteRecord;

impl Workspace {
    /// Whether reaching its files, other than skills, context files and offloads, takes a wake.
    pub(crate) fn keeps_files_remotely(&self) -> bool {
        self.remote().is_ok_and(|record| record.is_some_and(|record| record.storage.is_some()))
    }

    /// The mirror of the sandbox that is running, if it has one.
    pub(super) fn mirror(&self) -> Option<Arc<Mirror>> {
        self.0.mirror.lock().upgrade().filter(|mirror| !mirror.awake.is_gone())
    }

    /// Gives a running sandbox what the host has changed or staged. A sleeping one gets that when it wakes.
    pub(super) async fn sync_if_awake(&self, direction: Direction) -> Result<()> {
        let Some(mirror) = self.mirror() else { return Ok(()) };
        match mirror.sync(direction).await {
            Err(error) if error.chain().any(is_closed_link) => Ok(()),
            outcome => outcome,
        }
    }

    /// Makes the host's skills and context files current. That takes a wake only if a sandbox ended uncleanly.
    pub(super) async fn refresh_mirror(&self) -> Result<()> {
        let is_unsynced = || anyhow::Ok(self.remote()?.is_some_and(|record| record.is_unsynced));
        if !is_unsynced()? {
            return Ok(());
        }
        if self.0.sandbox.awake().is_some() {
            self.sync_if_awake(Direction::Both).await?;
            if self.0.sandbox.awake().is_some() {
                return Ok(());
            }
        }
        self.0.sandbox.finish_stopping().await;
        if is_unsynced()? && !must_not_wake() {
            self.wake("reconcile").await?;
        }
        Ok(())
    }

    /// What `backend` is to keep the files under, which is stored before it has made anything.
    pub(super) async fn identity_on(&self, backend: &dyn Backend) -> Result<Identity> {
        let name = backend.kind().name();
        // A first start that failed does not tie the workspace to its backend.
        if self.remote()?.is_some_and(|record| record.backend != name) {
            self.destroy_remote().await?;
        }
        let fresh = Identity::new(Some(self.id().to_string()));
        self.provisioner().store().record_remote(self.id(), name, &fresh.key)?;
        Ok(self.remote()?.map_or(fresh, |record| self.identity_in(record)))
    }

    /// Keeps out other processes, which would each have a mirror of their own in one folder.
    pub(super) async fn lock_remote(&self) -> Result<Lock> {
        let began = Instant::now();
        loop {
            if let Some(lock) = Lock::try_take(&self.folders().root, locks::REMOTE, Mode::Alone)? {
                return Ok(lock);
            }
            // Until a start has ended, it may yet turn out to keep the files on this host, where two can share them.
            if began.elapsed() > AWAKE_TIMEOUT && self.keeps_files_remotely() {
                bail!(self.refusal_while_awake("use"));
            }
            sleep(locks::RETRY).await;
        }
    }

    /// Has the sandbox of `launch` mirrored from its start to its end.
    pub(super) fn add_mirror(&self, launch: &mut Launch, files: RemoteFiles) {
        // The launch holds the mirror, so that it goes with the sandbox.
        let slot = Arc::new(std::sync::OnceLock::new());
        let (starting, filled) = (self.clone(), slot.clone());
        launch.on_ready.push(hook(|awake| async move {
            let mirror =
                filled.get_or_init(|| Mirror::new(starting.provisioner(), starting.id(), awake, files.workdir.clone()));
            starting.attach(mirror, &files).await
        }));
        let (stopping, filled) = (self.clone(), slot.clone());
        launch.before_stop = Some(hook(|awake: Arc<Awake>| async move {
            // A process could otherwise change a skill after the last look.
            awake.ask::<()>(&Request::Settle).await?;
            let Some(mirror) = filled.get() else { return Ok(()) };
            mirror.sync(Direction::Both).await?;
            *stopping.0.mirror.lock() = Default::default();
            stopping.provisioner().store().record_synced(stopping.id())
        }));
        launch.held.push(Box::new(slot));
    }

    async fn attach(&self, mirror: &Arc<Mirror>, files: &RemoteFiles) -> Result<()> {
        let (store, before) = (self.provisioner().store(), self.remote()?);
        let earlier = before.as_ref().and_then(|before| before.storage.as_deref());
        let is_lost = earlier.is_some_and(|earlier| !Identity::is_same_storage(earlier, &files.storage));
        if is_lost {
            store.record_setup(self.id(), None)?;
            if self.keeps_files() {
                tracing::warn!(workspace = %self.id(), "its files were not found, so it begins anew");
                self.0.sandbox.note_lost_files();
            }
        }
        store.record_remote_start(self.id(), &files.storage, &files.workdir, is_lost)?;
        self.0.placement.lock().take();
        if before.is_some_and(|before| before.is_reset) {
            mirror.finish_reset().await?;
        }
        mirror.sync(Direction::Both).await?;
        *self.0.mirror.lock() = Arc::downgrade(mirror);
        Ok(())
    }

    /// Removes what a backend keeps for it. The workspace is asleep in every process here.
    pub(super) async fn destroy_remote(&self) -> Result<()> {
        let Some(record) = self.remote()? else { return Ok(()) };
        let (backend, has_files) = (backend::named(&record.backend)?, record.storage.is_some());
        let spec = Spec { identity: self.identity_in(record), ..self.spec() };
        match backend::destroy_in_time(backend, &spec).await {
            Err(error) if has_files => return Err(error),
            // No start ever worked, perhaps because the backend could never be reached.
            Err(error) => tracing::warn!("{error:#}"),
            Ok(()) => {}
        }
        self.provisioner().store().forget_remote(self.id())
    }

    pub(super) fn remote(&self) -> Result<Option<RemoteRecord>> {
        self.provisioner().store().remote(self.id())
    }

    fn identity_in(&self, record: RemoteRecord) -> Identity {
        Identity { key: record.key, workspace: Some(self.id().to_string()), storage: record.storage }
    }
}
