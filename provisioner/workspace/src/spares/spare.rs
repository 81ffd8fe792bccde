//! One spare: a sandbox with no workspace yet, and the prepared environment that it was started with.

use std::fs;
use std::future::pending;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use napbox_base::{Activity, WorkspaceFolders, remove_if_present};
use napbox_config::{BackendKind, Config};
use napbox_sandbox::backend::obstacle::ready_within;
use napbox_sandbox::backend::{RENEWALS_PER_TERM, Started};
use napbox_shared::WorkspaceId;
use napbox_shared::atomic::{swap_in, sync_tree};
use napbox_shared::link::KEEP_WAITING;
use napbox_shared::task::spawn_blocking;
use napbox_shared::tree::{Limits, open_parent, walk};
use napbox_store::Store;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::host_files::lock_out_changes;
use crate::pool::SHUT_DOWN;
use crate::prepared::{Environment, Environments, Requester};
use crate::unassigned::Unassigned;

pub struct Spare {
    started: Started,
    storage: Unassigned,
    environment: Option<Arc<Environment>>,
}

impl Spare {
    pub async fn start(
        config: &Arc<Config>,
        store: &Store,
        environments: &Arc<Environments>,
        closing: &CancellationToken,
    ) -> Result<Self> {
        let backend = Unassigned::choose_backend(config)?;
        let preparing = environments.get(config.clone(), backend, Requester::operator(config, Activity::default()));
        let environment = closing.run_until_cancelled(preparing).await.context(SHUT_DOWN)??;
        let mut storage = Unassigned::new(config, store, backend)?;
        storage.spec.prepared = environment.as_ref().map(|environment| environment.folder.clone());
        let starting =
            closing.run_until_cancelled(ready_within(storage.spec.options.timeout, backend.start(&storage.spec))).await;
        match starting.context(SHUT_DOWN).flatten().flatten() {
            Ok(started) => Ok(Self { started, storage, environment }),
            Err(error) => {
                storage.remove().await;
                Err(error)
            }
        }
    }

    /// Keeps renewing the lease, and returns when the sandbox ends. Cancel-safe.
    pub async fn keep_alive(&mut self) {
        let Started { stream, instance, lease, .. } = &mut self.started;
        loop {
            let renewal = async {
                let Some(term) = lease else { return pending().await };
                sleep(*term / RENEWALS_PER_TERM).await
            };
            tokio::select! {
                () = instance.ended() => return,
                // The gateway sends nothing before the hello, so a finished read means that it is gone.
                _ = stream.read_u8() => return,
                () = renewal => {}
            }
            if stream.write_u8(KEEP_WAITING).await.and(stream.flush().await).is_err() {
                return;
            }
        }
    }

    /// Assigns the spare to the never-woken workspace `id`, if it has that one's backend and prepared environment.
    /// Removes the spare otherwise.
    pub async fn give_to(mut self, id: WorkspaceId, wanted: (BackendKind, Option<PathBuf>)) -> Result<Option<Started>> {
        let fits = wanted == (self.storage.backend.kind(), self.environment.as_ref().map(|it| it.folder.clone()));
        let outcome = if fits { self.assign(&id).await } else { Ok(false) };
        if !matches!(outcome, Ok(true)) {
            self.remove().await;
            return outcome.map(|_| None);
        }
        remove_if_present(&self.storage.spec.private_dir)?;
        Ok(Some(self.started))
    }

    /// Returns the sandbox's exit reason.
    pub async fn remove(self) -> String {
        let Started { stream, instance, .. } = self.started;
        drop(stream);
        let exit_reason = timeout(self.storage.spec.options.timeout, instance.stop()).await.unwrap_or_default();
        self.storage.remove().await;
        exit_reason
    }

    async fn assign(&mut self, id: &WorkspaceId) -> Result<bool> {
        let store = self.storage.store.of(id);
        let spec = &self.storage.spec;
        if self.started.remote.is_some() {
            let is_assigned = self.started.instance.assign(id.as_str()).await?;
            return Ok(is_assigned
                && store.record_remote(self.storage.backend.kind().name(), spec.identity.key.clone()).await?);
        }
        let own = WorkspaceFolders::at(spec.private_dir.clone());
        let theirs = store.folders();
        spawn_blocking(move || {
            let _unchanging = lock_out_changes(&theirs.root)?;
            swap_with_workspace(&own.workdir, &theirs.workdir)?;
            swap_with_workspace(&own.home, &theirs.home).map(|()| true)
        })
        .await?
    }
}

/// A bind mount follows a renamed folder. So this hard-links the files of `theirs` into `mounted`, and swaps the two.
fn swap_with_workspace(mounted: &Path, theirs: &Path) -> Result<()> {
    let (parent, name) = open_parent(theirs)?;
    walk(&parent, name, &mut { Limits::OF_A_WORKSPACE }, &mut |found| {
        let original = theirs.join(found.path);
        let twin = mounted.join(found.path);
        match found.kind().is_dir() {
            // The folder may already exist as a mount point.
            true => fs::create_dir_all(twin).map(|()| true),
            false => fs::hard_link(original, twin).map(|()| false),
        }
    })
    // Uploads in `theirs` were fsynced, and must stay durable.
    .and_then(|()| sync_tree(mounted))
    .and_then(|()| swap_in(mounted, theirs, &mounted.with_extension("replaced")))
    .with_context(|| format!("cannot give {} to a ready sandbox", theirs.display()))
}
