//! The storage of a sandbox that belongs to no workspace: a spare, a trial, or the build of a prepared environment.
//!
//! Its folder, `spares/<backend>-<key>`, is locked while a process owns it. It and its name hold all that a sweep needs.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result};
use napbox_base::{WorkspaceFolders, create_private_dir, remove_if_present};
use napbox_config::Config;
use napbox_sandbox::backend::{self, Backend, Identity, Spec};
use napbox_shared::disk::lock;
use napbox_store::Store;

const FOLDER: &str = "spares";
/// A file with the storage that it was [placed beside](Backend::place_beside), if any.
const BESIDE: &str = "beside";

pub struct Unassigned {
    pub store: Store,
    pub backend: &'static dyn Backend,
    pub spec: Spec,
    _lock: File,
}

impl Unassigned {
    /// The backend on which a new workspace would run. This creates nothing.
    pub fn choose_backend(config: &Config) -> Result<&'static dyn Backend> {
        let spec = Self::spec_of_any(config);
        backend::choose(&spec).and_then(|backend| backend::refuse_special_settings(backend, &spec).map(|()| backend))
    }

    /// For asking a backend about no sandbox in particular.
    pub fn spec_of_any(config: &Config) -> Spec {
        Spec::new(config, WorkspaceFolders::at(config.state_dir.join(FOLDER)))
    }

    pub fn new(config: &Config, store: &Store, backend: &'static dyn Backend) -> Result<Self> {
        let identity = Identity::new(None);
        let parent = config.state_dir.join(FOLDER);
        create_private_dir(&parent)?;
        // Keeps a sweep from finding the folder before it is locked.
        let no_sweep = File::open(&parent)?;
        no_sweep.lock_shared()?;
        let root = parent.join(format!("{}-{}", backend.kind().name(), identity.key));
        let spec = Spec { identity, ..Spec::new(config, WorkspaceFolders::at(root)) };
        spec.make_folders()?;
        let _lock = File::open(&spec.private_dir)?;
        _lock.try_lock().with_context(|| format!("cannot lock {}", spec.private_dir.display()))?;
        no_sweep.unlock()?;
        Ok(Self { store: store.clone(), backend, spec, _lock })
    }

    /// Call this before the sandbox is made.
    pub fn place_beside(&mut self, storage: &str) -> Result<()> {
        self.backend.place_beside(storage, &mut self.spec.options);
        let path = self.spec.private_dir.join(BESIDE);
        fs::write(&path, storage).with_context(|| format!("cannot write {}", path.display()))
    }

    /// Removes what killed processes left behind.
    pub async fn sweep(config: &Config, store: &Store) {
        let parent = config.state_dir.join(FOLDER);
        let Ok(no_creation) = lock(&parent) else { return };
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        let abandoned: Vec<_> = entries.filter_map(|entry| Self::adopt(config, store, entry.path())).collect();
        no_creation.unlock().ok();
        for storage in abandoned {
            storage.remove().await;
        }
    }

    /// If this fails the folder stays, and the next sweep tries again.
    pub async fn remove(self) {
        if let Err(error) = self.try_remove().await {
            tracing::warn!("{error:#}");
        }
    }

    pub async fn try_remove(self) -> Result<()> {
        // The process may have been killed just after it assigned this storage to a workspace.
        if self.backend.runs_an_image() && !self.store.has_remote_key(self.spec.identity.key.clone()).await? {
            backend::destroy_in_time(self.backend, &self.spec).await?;
        }
        remove_if_present(&self.spec.private_dir)
    }

    fn adopt(config: &Config, store: &Store, root: PathBuf) -> Option<Self> {
        let (name, key) = root.file_name()?.to_str()?.split_once('-')?;
        let backend = backend::named(name).ok()?;
        let identity = Identity { key: key.into(), ..Identity::default() };
        let _lock = File::open(&root).ok().filter(|folder| folder.try_lock().is_ok())?;
        let mut spec = Spec { identity, ..Spec::new(config, WorkspaceFolders::at(root)) };
        if let Ok(storage) = fs::read_to_string(spec.private_dir.join(BESIDE)) {
            backend.place_beside(&storage, &mut spec.options);
        }
        Some(Self { store: store.clone(), backend, spec, _lock })
    }
}
