//! Gets a workspace a sandbox from its backend, or from those that are kept ready.

use anyhow::{Context, Result};
use tokio::task::spawn_blocking;

use super::{Workspace, setup};
use crate::backend::{Backend, Limits, Spec, Started};
use crate::blocking::blocking;
use crate::network::add_proxy;
use crate::protection::Handover;
use crate::sandbox::{Launch, hook};

/// Who a sandbox is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Occupant {
    Agent,
    /// It has another network than the agent's, and so than a ready one's.
    Setup,
}

impl Workspace {
    /// The caller holds [`locks::AWAKE`](super::locks::AWAKE).
    pub(super) async fn launch(&self, mut spec: Spec, occupant: Occupant) -> Result<Launch> {
        let workspace = self.clone();
        let backend = spawn_blocking(move || {
            let backend = workspace.place()?.backend;
            workspace.spec().make_folders()?;
            workspace.recover_offloads().map(|()| backend)
        })
        .await??;
        let protection = self.protect(backend, &mut spec).await?;
        // If the start fails, nothing else would end the guard.
        let handover = protection.clone().map(Handover);
        let (mut remote_lock, mut has_tried_before) = (None, false);
        let mut launch = if backend.runs_an_image() {
            remote_lock = Some(self.lock_remote().await?);
            has_tried_before = self.remote()?.is_some();
            match self.take_ready(backend, occupant).await? {
                Some(started) => Launch::from(started),
                None => {
                    spec.identity = self.identity_on(backend).await?;
                    backend.start(&spec).await?.into()
                }
            }
        } else {
            spec.limits = Limits::of_a_workspace(&spec.options.container)?;
            Launch { held: vec![Box::new(spec.limits.clone())], ..backend.start(&spec).await?.into() }
        };
        add_proxy(&mut launch, &spec.options, self.audit());

        let (config, remote) = (self.provisioner().config(), launch.started.remote.clone());
        if !config.setup.extra_pip.is_empty() {
            let workdir = remote.as_ref().map(|remote| remote.workdir.clone()).or_else(|| backend.workdir(&spec));
            setup::put_venv_on_path(&mut launch.started.settings, &workdir.context("the workdir is unknown")?);
        }
        launch.protection = protection;
        launch.held.push(Box::new(handover));
        // Only a start that worked ties the workspace to its backend.
        let workspace = self.clone();
        launch.on_ready.push(hook(move |_| blocking(move || workspace.keep_backend(backend))));
        match remote {
            Some(files) => {
                self.add_mirror(&mut launch, files);
                launch.held.push(Box::new(remote_lock));
            }
            // A start that failed may have made storage.
            None if has_tried_before => self.destroy_remote().await?,
            None if backend.runs_an_image() => self.provisioner().store().forget_remote(self.id())?,
            None => {}
        }
        Ok(launch)
    }

    async fn take_ready(&self, backend: &dyn Backend, occupant: Occupant) -> Result<Option<Started>> {
        let has_woken = self.provisioner().store().workspace(self.id())?.is_some_and(|record| record.backend.is_some());
        // A ready sandbox brings its own folders, so it is no use to a workspace whose folders are in use.
        if occupant != Occupant::Agent
            || has_woken
            || self.remote()?.is_some()
            || !super::locks::awake_elsewhere(&self.folders().root).is_empty()
        {
            return Ok(None);
        }
        self.provisioner().take_spare(backend, self.id()).await
    }
}
