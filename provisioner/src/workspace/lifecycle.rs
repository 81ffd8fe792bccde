//! Waking, closing, resetting and destroying a workspace on request.
//!
//! An erasure is recorded before it begins, and whoever next uses the workspace finishes one that a crash cut short.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use napbox_shared::atomic;
use tokio::task::spawn_blocking;

use super::Workspace;
use super::events::EventKind;
use super::locks::{self, Lock, Mode};
use super::operation::Purpose;
use crate::Error;
use crate::mirror::reset_folders;
use crate::progress::Progress;
use crate::servers::Rights;
use crate::skills::{ADDED_FOLDER, Due, SKILLS_FOLDER};
use crate::store::{Erasure, Unused, remove_if_present};

impl Workspace {
    /// Wakes the sandbox, after its setup if that is due, and waits until it is ready. No other method needs this first.
    pub async fn initialize(&self) -> Result<(), Error> {
        self.interruptible(Purpose::Work, self.wake_and_deliver("initialize", &[], &Progress::default())).await??;
        Ok(())
    }

    /// Puts the sandbox to sleep. Files stay, processes end, and the next operation that needs it wakes it again.
    ///
    /// Calls in flight fail, and say that their outcome is unknown.
    pub async fn close(&self) {
        self.stop_processes("close").await;
    }

    /// Closes the workspace, drops its changes to skills and servers and its offloads, and keeps its other files.
    ///
    /// Calls in flight get a second to finish. It fails with [`Conflict`](crate::ErrorKind::Conflict) while another
    /// process has the workspace awake.
    pub async fn reset(&self) -> Result<(), Error> {
        self.reset_as(Rights::Operator).await
    }

    pub(crate) async fn reset_as(&self, rights: Rights) -> Result<(), Error> {
        let erasure = if rights == Rights::Agent { Erasure::AgentReset } else { Erasure::Reset };
        let exclusive = self.exclusive("reset").await?;
        self.begin_event(EventKind::Reset, if rights == Rights::Agent { "agent" } else { "operator" }).finish(true);
        Ok(self.begin_erasure(erasure, exclusive).await?)
    }

    /// As [`reset`](Self::reset), but all that is kept of the workspace goes. A later use finds a new, empty one.
    pub async fn destroy(&self) -> Result<(), Error> {
        let exclusive = self.take_alone("destroy").await?;
        Ok(self.begin_erasure(Erasure::Destroy, exclusive).await?)
    }

    /// The id of the sandbox that is awake in this process, which differs for each start.
    pub fn sandbox_id(&self) -> Option<String> {
        self.0.sandbox.snapshot().sandbox_id
    }

    /// Tells whether it did. An unfinished erasure is finished in any case.
    pub(crate) async fn destroy_if(&self, unused: Unused) -> Result<bool> {
        let Some(exclusive) = self.take_if_unused()? else { return Ok(false) };
        let workspace = self.clone();
        let condemning = spawn_blocking(move || workspace.provisioner().store().condemn_if(workspace.id(), unused));
        let is_condemned = condemning.await??;
        self.finish_erasure_under(exclusive).await?;
        Ok(is_condemned)
    }

    /// Removes the temporary files of sandboxes that were killed, and records a folder that has no record. It blocks.
    pub(crate) fn remove_leftovers(&self) -> Result<()> {
        let (store, folders) = (self.provisioner().store(), self.folders());
        let temporary = folders.root.join("tmp");
        let is_recorded = || store.workspace(self.id()).map(|record| record.is_some());
        if is_recorded()? && !fs::read_dir(&temporary).is_ok_and(|mut entries| entries.next().is_some()) {
            return Ok(());
        }
        let Some(exclusive) = self.take_if_unused()? else { return Ok(()) };
        remove_if_present(&temporary)?;
        // This removes a folder that is empty. Files are somebody's work, under a configuration that is not known.
        drop(exclusive);
        if !is_recorded()? && folders.root.exists() { store.record_found(self.id()) } else { Ok(()) }
    }

    /// Returns when no erasure is under way, here or in another process.
    pub(crate) async fn finish_erasure(&self) -> Result<()> {
        while self.unfinished_erasure()?.is_some() {
            match Lock::try_take(&self.folders().root, locks::AWAKE, Mode::Alone)? {
                Some(lock) => drop(self.finish_erasure_under(lock).await?),
                None => tokio::time::sleep(locks::RETRY).await,
            }
        }
        Ok(())
    }

    /// `guard` includes the lock, and is kept to the end even if the caller leaves.
    pub(super) async fn finish_erasure_under<G: Send + 'static>(&self, guard: G) -> Result<G> {
        let Some(erasure) = self.unfinished_erasure()? else { return Ok(guard) };
        if erasure.removes_files() {
            self.destroy_remote().await?;
        }
        let workspace = self.clone();
        let erased = spawn_blocking(move || workspace.erase(erasure).map(|()| guard)).await?;
        let guard = erased.with_context(|| format!("cannot {} the workspace `{}`", erasure.verb(), self.id()))?;
        tracing::info!(workspace = %self.id(), operation = erasure.verb(), "erased");
        Ok(guard)
    }

    pub(super) fn unfinished_erasure(&self) -> Result<Option<Erasure>> {
        Ok(self.provisioner().store().workspace(self.id())?.and_then(|record| record.erasure))
    }

    pub(super) async fn begin_erasure(&self, erasure: Erasure, guard: impl Send + 'static) -> Result<()> {
        self.provisioner().store().record_erasure(self.id(), Some(erasure))?;
        if erasure.removes_files()
            && let Err(error) = self.destroy_remote().await
        {
            // What was refused must not be carried out later, unasked.
            self.provisioner().store().record_erasure(self.id(), None)?;
            remove_if_present(&self.folders().root.join(super::transfer::INCOMING))?;
            return Err(error.context(format!("cannot {} the workspace `{}`", erasure.verb(), self.id())));
        }
        drop(self.finish_erasure_under(guard).await?);
        if self.0.servers.get().is_some() {
            self.apply_stored_settings().await?;
        }
        self.announce_skills().await;
        Ok(())
    }

    /// Every step can be repeated, and the last one clears the record of the erasure.
    fn erase(&self, erasure: Erasure) -> Result<()> {
        let (store, folders) = (self.provisioner().store(), self.folders());
        // A command may have taken its own rights away.
        fs::set_permissions(&folders.workdir, Permissions::from_mode(0o700)).ok();
        // The records go before the copies, so that no skill looks deleted to a reader in another process.
        store.forget_skills(self.id())?;
        *self.0.skills_due.lock() = Due::default();
        match erasure {
            Erasure::Reset => self.drop_changes(Rights::Operator),
            Erasure::AgentReset => self.drop_changes(Rights::Agent),
            Erasure::Import => self.adopt_incoming(),
            Erasure::Destroy => self.drop_everything(),
        }?;
        store.settle()
    }

    fn drop_changes(&self, rights: Rights) -> Result<()> {
        let folders = self.folders();
        remove_if_present(&folders.workdir.join(SKILLS_FOLDER))?;
        remove_if_present(&folders.root.join(ADDED_FOLDER))?;
        self.forget_offloads()?;
        self.provisioner().store().record_remote_reset(self.id(), true, &reset_folders())?;
        self.forget_server_changes(rights)?;
        self.provisioner().store().sync_folders(self.id())?;
        if folders.workdir.exists() {
            atomic::sync_parent(&folders.workdir.join(SKILLS_FOLDER))?;
        }
        self.provisioner().store().record_erasure(self.id(), None)
    }

    fn drop_everything(&self) -> Result<()> {
        let (store, folders) = (self.provisioner().store(), self.folders());
        for entry in fs::read_dir(&folders.root)? {
            let entry = entry?;
            if entry.file_name() != locks::AWAKE {
                remove_if_present(&entry.path())?;
            }
        }
        store.sync_folders(self.id())?;
        self.0.sandbox.forget_history();
        self.0.noted_agent_code.store(false, Ordering::Relaxed);
        self.0.placement.lock().take();
        store.forget_workspace(self.id())
    }
}
