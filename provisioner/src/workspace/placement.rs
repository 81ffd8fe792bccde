//! Which backend a workspace runs on: the one that it first woke on, else the one that is configured.

use anyhow::{Context, Result, ensure};

use super::Workspace;
use crate::backend::{self, Backend, Spec};

#[derive(Clone)]
pub(crate) struct Placement {
    pub backend: &'static dyn Backend,
    workdir: Option<String>,
}

impl Workspace {
    /// The workdir as commands see it, if that can be known without waking.
    pub(crate) fn workdir(&self) -> Option<String> {
        self.placement().ok()?.workdir
    }

    /// Where the sandbox runs or would run, as last worked out. This spawns nothing and creates nothing.
    pub(crate) fn placement(&self) -> Result<Placement> {
        let known = self.0.placement.lock().clone();
        known.map_or_else(|| self.place(), Ok)
    }

    /// Works the placement out afresh, since the machine or the record may have changed.
    pub(super) fn place(&self) -> Result<Placement> {
        let spec = self.spec();
        let backend = match self.provisioner().store().workspace(self.id())?.and_then(|record| record.backend) {
            Some(recorded) => {
                if let Some(asked) = spec.options.backend {
                    self.refuse_move(&recorded, asked.name())?;
                }
                *backend::ALL.iter().find(|backend| backend.kind().name() == recorded).with_context(|| {
                    format!(
                        "the workspace `{}` is on the backend `{recorded}`, which this napbox lacks; upgrade napbox",
                        self.id()
                    )
                })?
            }
            None => backend::choose(&spec)?,
        };
        let placement = Placement { backend, workdir: backend.workdir(&spec) };
        Ok(self.0.placement.lock().insert(placement).clone())
    }

    pub(super) fn keep_backend(&self, backend: &dyn Backend) -> Result<()> {
        let name = backend.kind().name();
        self.refuse_move(&self.provisioner().store().record_backend(self.id(), name)?, name)
    }

    fn refuse_move(&self, recorded: &str, asked: &str) -> Result<()> {
        ensure!(
            recorded == asked,
            "the workspace `{}` first woke on the backend `{recorded}` and keeps it, since its files may name that \
             backend's paths. Use `--backend {recorded}` or, to run on `{asked}`, a new workspace: `--workspace ID`.",
            self.id()
        );
        Ok(())
    }

    pub(crate) fn spec(&self) -> Spec {
        let (config, folders) = (self.provisioner().config(), self.folders());
        Spec {
            options: config.sandbox.clone(),
            state_dir: config.state_dir.clone(),
            private_dir: folders.root,
            workdir: folders.workdir,
            home: folders.home,
            protected_files: config.files.clone(),
            limits: backend::Limits::default(),
        }
    }
}
