//! One spare: a sandbox with no workspace yet, whose folders are in `spares/<backend>-<key>`.

use std::fs::{self, File};
use std::future::pending;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use napbox_base::{WorkspaceFolders, remove_if_present};
use napbox_config::{BackendKind, Config};
use napbox_sandbox::backend::{self, Backend, Identity, RENEWALS_PER_TERM, Spec, Started};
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

const FOLDER: &str = "spares";

pub struct Spare {
    started: Started,
    storage: Storage,
}

/// A spare's folders and backend storage. The folder is locked while a process owns the spare.
struct Storage {
    store: Store,
    backend: &'static dyn Backend,
    spec: Spec,
    _lock: File,
}

impl Spare {
    pub async fn start(config: &Config, store: &Store, closing: &CancellationToken) -> Result<Self> {
        let identity = Identity::new(None);
        let state_dir = &config.state_dir;
        let spec_at =
            |root: PathBuf| Spec { identity: identity.clone(), ..Spec::new(config, WorkspaceFolders::at(root)) };
        let backend = backend::choose(&spec_at(state_dir.join(FOLDER)))?;
        let spec = spec_at(folder(state_dir, backend, &identity));
        backend::refuse_special_settings(backend, &spec)?;
        let _lock = occupy(&spec)?;
        let storage = Storage { store: store.clone(), backend, spec, _lock };
        let starting =
            closing.run_until_cancelled(timeout(storage.spec.options.timeout, backend.start(&storage.spec))).await;
        match starting.and_then(Result::ok).context("it was not ready within `timeout`").flatten() {
            Ok(started) => Ok(Self { started, storage }),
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

    /// Assigns the spare to the never-woken workspace `id`, whose backend is `kind`. Removes the spare on failure.
    pub async fn give_to(mut self, kind: BackendKind, id: WorkspaceId) -> Result<Option<Started>> {
        let outcome = if kind == self.storage.backend.kind() { self.assign(&id).await } else { Ok(false) };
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

    pub async fn sweep(config: &Config, store: &Store) {
        let entries = fs::read_dir(config.state_dir.join(FOLDER)).into_iter().flatten().flatten();
        let abandoned: Vec<_> = entries.filter_map(|entry| Storage::adopt(config, store, entry.path())).collect();
        for storage in abandoned {
            storage.remove().await;
        }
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

impl Storage {
    fn adopt(config: &Config, store: &Store, root: PathBuf) -> Option<Self> {
        let (name, key) = root.file_name()?.to_str()?.split_once('-')?;
        let backend = backend::named(name).ok()?;
        let identity = Identity { key: key.into(), ..Identity::default() };
        let _lock = File::open(&root).ok().filter(|folder| folder.try_lock().is_ok())?;
        let spec = Spec { identity, ..Spec::new(config, WorkspaceFolders::at(root)) };
        Some(Self { store: store.clone(), backend, spec, _lock })
    }

    /// If this fails the folder stays, and the next sweep tries again.
    async fn remove(self) {
        let removing = async {
            // The process may have been killed just after it assigned this storage to a workspace.
            if !self.store.has_remote_key(self.spec.identity.key.clone()).await? {
                backend::destroy_in_time(self.backend, &self.spec).await?;
            }
            remove_if_present(&self.spec.private_dir)
        };
        if let Err(error) = removing.await {
            tracing::warn!("{error:#}");
        }
    }
}

/// The folder's name holds all that a sweep needs in order to remove the backend's storage.
pub fn folder(state_dir: &Path, backend: &dyn Backend, identity: &Identity) -> PathBuf {
    state_dir.join(FOLDER).join(format!("{}-{}", backend.kind().name(), identity.key))
}

/// Creates the folders of `spec`, and locks them against sweeps until the result is dropped.
pub fn occupy(spec: &Spec) -> Result<File> {
    spec.make_folders()?;
    let lock = File::open(&spec.private_dir)?;
    lock.try_lock()?;
    Ok(lock)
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
