//! Gives a workspace's sandbox the prepared environment: mounted or sent, and then linked into the workdir and the home.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use napbox_base::{OWN_FOLDER, SKILLS_FOLDER, blocking, locks, path_text};
use napbox_sandbox::backend::layout::{PREPARED_DIR, PREPARED_NAME};
use napbox_sandbox::backend::{Backend, Spec};
use napbox_sandbox::{Awake, Launch, hook};
use napbox_shared::protocol::Request;
use napbox_shared::protocol::trees::{FileStat, LinkPrepared, Old, TreeRequest};

use super::Lifecycle;
use crate::prepared::{Environment, Requester, put_venv_on_path};

/// In the workspace's folder: a link to the build that it last had, while it may have links to an environment.
const LAST_BUILD: &str = "prepared";

impl Lifecycle {
    /// Waits for its build, if it is not there yet.
    pub(super) async fn prepared_environment(&self) -> Result<Option<Arc<Environment>>> {
        let config = self.site.config();
        if !config.setup.has_environment() {
            return Ok(None);
        }
        let backend = self.site.choose_placement().await?.backend;
        // Without mounts the links name one build, and another process's sandbox can read no other.
        if !backend.has_mounts() && !backend.runs_an_image() && self.is_awake_elsewhere() {
            let last = self.site.store().path_of(LAST_BUILD);
            if let Some(in_use) = blocking(move || Ok(Environment::open(&last))).await? {
                return Ok(Some(in_use));
            }
        }
        let storage = self.site.store().remote().await?.and_then(|record| record.storage);
        let (activity, audit) = (self.site.activity.clone(), self.site.audit());
        let requester = Requester { activity, audit, wants_new: false, storage };
        self.site.host.environments.get(config, backend, requester).await
    }

    /// Call this after adding the hooks that bring the workspace's own files.
    pub(super) fn add_environment(
        self: &Arc<Self>,
        launch: &mut Launch,
        backend: &dyn Backend,
        spec: &Spec,
    ) -> Result<()> {
        let last = self.site.store().path_of(LAST_BUILD);
        let (build, last_build) = (spec.prepared.clone(), last.read_link().ok());
        *self.prepared_links.lock() = None;
        if build.is_none() && (last_build.is_none() || self.is_awake_elsewhere()) {
            return Ok(());
        }
        let remote = launch.started.remote.as_ref();
        let workdir = remote.map(|remote| remote.workdir.clone()).or_else(|| backend.workdir(spec));
        let workdir = workdir.context("the workdir is unknown")?;
        let is_remote = remote.is_some();
        let path = match (remote, &build) {
            (Some(remote), _) => format!("{}/{PREPARED_NAME}", remote.prepared_dir),
            (None, Some(build)) if !backend.has_mounts() => path_text(build)?.into(),
            (None, _) => format!("{PREPARED_DIR}/{PREPARED_NAME}"),
        };
        if !self.site.config().setup.extra_pip.is_empty() {
            put_venv_on_path(&mut launch.started.settings, &workdir);
        }
        let mounts = spec.options.mounts.iter().map(|mount| mount.name.as_str());
        let except = mounts.chain([SKILLS_FOLDER, OWN_FOLDER]).map(Into::into).collect();
        let environment = build.is_some().then(|| path.clone());
        *self.prepared_links.lock() = Some(LinkPrepared { environment, workdir, except });

        let this = self.clone();
        launch.on_ready.push(hook(move |awake| async move {
            if is_remote {
                this.send_copy(&awake, build.as_deref(), path).await.context("cannot send the prepared environment")?;
            }
            this.link_environment(&awake).await;
            if build != last_build {
                fs::remove_file(&last).ok();
                build.map_or(Ok(()), |build| symlink(build, last)).ok();
            }
            Ok(())
        }));
        Ok(())
    }

    /// A failure is only logged: it comes from the workspace's own files or a full disk, which a command can mend.
    pub(crate) async fn link_environment(&self, awake: &Awake) {
        let Some(links) = self.prepared_links.lock().clone() else { return };
        if let Err(error) = awake.ask::<()>(&Request::Tree(TreeRequest::LinkPrepared(links))).await {
            tracing::warn!("cannot link the prepared environment into `{}`: {error:#}", self.site.id());
        }
    }

    /// Makes `path` a copy of `build`, unless it is one.
    async fn send_copy(&self, awake: &Awake, build: Option<&Path>, path: String) -> Result<()> {
        let Some((build, name)) = build.zip(build.and_then(Path::file_name)) else {
            return awake.remove_tree(path).await.map(drop);
        };
        let inspect = Request::Tree(TreeRequest::Inspect(format!("{path}/{}", name.display())));
        if awake.ask::<Option<FileStat>>(&inspect).await?.is_some() {
            return Ok(());
        }
        let _step = self.site.activity.begin("Sending the prepared environment".into());
        // First, so that the sandbox needs room for only one.
        awake.remove_tree(path.clone()).await?;
        awake.send_tree(build.into(), path, Old::Replaced).await
    }

    fn is_awake_elsewhere(&self) -> bool {
        locks::awake_elsewhere(&self.site.folders().root).is_some()
    }
}
