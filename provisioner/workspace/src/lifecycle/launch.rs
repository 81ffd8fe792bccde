//! Starts a workspace's sandbox on its backend, or takes a spare.

use std::sync::Arc;

use anyhow::Result;
use napbox_base::{blocking, locks};
use napbox_config::SetupNetwork;
use napbox_sandbox::backend::{Backend, Limits, Spec, Started};
use napbox_sandbox::network::add_proxy;
use napbox_sandbox::protection::Handover;
use napbox_sandbox::{GitSettings, Launch, hook};
use napbox_shared::task;

use super::Lifecycle;
use crate::access::WorkspacePolicy;
use crate::{HostFiles, Meter, Offloads, Placement, Watch};

#[derive(Clone, Copy, PartialEq)]
pub enum Occupant {
    Agent,
    /// Has different network settings from the agent's sandbox, so it cannot use a spare.
    Setup,
}

impl Lifecycle {
    /// The caller holds [`locks::AWAKE`].
    pub(super) async fn launch(self: &Arc<Self>, mut spec: Spec, occupant: Occupant) -> Result<Launch> {
        let Placement { backend, workdir, .. } = self.site.choose_placement().await?;
        self.site.apply_own_limits(backend, &mut spec).await?;
        let (site, own_spec) = (self.site.clone(), self.site.spec());
        let preparing = blocking(move || {
            own_spec.make_folders()?;
            if let Err(error) = site.note_server() {
                tracing::warn!("cannot note the configuration for the dashboard: {error:#}");
            }
            Offloads::recover(&HostFiles::new(own_spec, workdir))
        });
        preparing.await?;
        let records = occupant == Occupant::Agent;
        // The history's first look runs beside the guard's walk of the host's folders, or else beside the gateway's start.
        let shares_folders = spec.options.writable_folders().next().is_some();
        let mut early = None;
        if records && shares_folders && !backend.runs_an_image() {
            early = self.checkpoints.start_early().await?;
        }
        let git_options = spec.options.clone();
        let git_settings = task::spawn(async move { GitSettings::of_the_user(&git_options).await });
        let protection = self.protected.protect(backend, &mut spec).await?;
        // Stops the guard if the start fails.
        let handover = protection.clone().map(Handover);
        let mut remote_lock = None;
        let mut has_tried_before = false;
        let (mut launch, allowance, keeper) = if backend.runs_an_image() {
            remote_lock = Some(self.remote.lock().await?);
            has_tried_before = self.site.store().remote().await?.is_some();
            let launch = match self.take_ready(backend, &spec, occupant).await? {
                Some(started) => Launch::from(started),
                None => {
                    spec.identity = self.remote.identity_on(backend).await?;
                    backend.start(&spec).await?.into()
                }
            };
            // An engine's limits are known only once it has been asked.
            (launch, backend.allowance(&spec), None)
        } else {
            let mut allowance = backend.allowance(&spec);
            spec.limits = Limits::of_a_workspace(&mut allowance);
            let mut started = backend.start(&spec).await?;
            if records && !shares_folders {
                early = self.checkpoints.start_early().await?;
            }
            let keeper = started.instance.first_process().await;
            (Launch { held: vec![Box::new(spec.limits.clone())], ..started.into() }, allowance, keeper)
        };
        git_settings.await?.add_to(&mut launch.started.settings);
        // It must end even if this replica is frozen, since another then takes the workspace.
        if let Some((cluster, holding)) = self.site.host.cluster.clone().zip(self.site.holding.clone()) {
            if launch.started.lease.is_none() {
                (launch.started.lease, launch.started.settings.lease) = (Some(cluster.term), Some(cluster.term));
            }
            let time_left = move || if holding.is_lost() { Default::default() } else { cluster.time_left() };
            launch.time_left = Some(Box::new(time_left));
        }

        let config = self.site.config();
        if occupant == Occupant::Agent || config.setup.network != SetupNetwork::None {
            let policy = WorkspacePolicy::new(&self.site);
            let entrance = add_proxy(&mut launch, (backend, &spec), policy, self.site.audit()).await?;
            *self.entrance.lock() = entrance.as_ref().map(Arc::downgrade).unwrap_or_default();
            launch.held.push(Box::new(entrance));
        }
        let remote = launch.started.remote.clone();
        launch.protection = protection;
        launch.room = self.site.room_for_arrivals().await;
        launch.held.push(Box::new(handover));
        // Only a successful start ties the workspace to its backend.
        let site = self.site.clone();
        launch.on_ready.push(hook(move |_| async move { site.keep_backend_and_image(backend).await }));
        match remote {
            Some(files) => {
                self.remote.add_mirror(&mut launch, files);
                launch.held.push(Box::new(remote_lock));
            }
            // An earlier failed start may have created remote storage.
            None if has_tried_before => self.remote.destroy().await?,
            None if backend.runs_an_image() => self.site.store().forget_remote().await?,
            None => {}
        }
        self.checkpoints.add_to(&mut launch, early, records);
        self.add_environment(&mut launch, backend, &spec)?;
        let meter = Meter::add_to(&mut launch, &self.site, records);
        *self.watch.lock() = Watch::add_to(&mut launch, &self.site, allowance, meter.clone(), keeper);
        *self.meter.lock() = meter;
        Ok(launch)
    }

    async fn take_ready(&self, backend: &dyn Backend, spec: &Spec, occupant: Occupant) -> Result<Option<Started>> {
        let has_woken = self.site.store().record().await?.is_some_and(|record| record.backend.is_some());
        // A spare has its own folders and the configured image and limits, so it cannot serve a workspace with others.
        if occupant != Occupant::Agent
            || has_woken
            || spec.options.container.image() != self.site.host.config.get().sandbox.container.image()
            || self.site.store().settings().await?.limits.keys().any(|name| name != "disk")
            || self.site.store().remote().await?.is_some()
            || locks::awake_elsewhere(&self.site.folders().root).is_some()
        {
            return Ok(None);
        }
        self.site.host.spares.take(backend, spec, self.site.id()).await
    }
}
