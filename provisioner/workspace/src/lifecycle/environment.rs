//! Gives a workspace's sandbox the prepared environment: mounted or sent, and then linked into the workdir and the home.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use napbox_base::{OWN_FOLDER, SKILLS_FOLDER, path_text};
use napbox_sandbox::backend::layout::PREPARED_DIR;
use napbox_sandbox::backend::{Backend, Spec};
use napbox_sandbox::{Awake, Launch, hook};
use napbox_shared::protocol::Request;
use napbox_shared::protocol::trees::{FileStat, LinkPrepared, Old, TreeRequest};

use super::Lifecycle;
use crate::prepared::{Environment, Requester, put_venv_on_path};

/// In the workspace's folder, while it may have links to an environment.
const HAS_LINKS: &str = "prepared-links";

impl Lifecycle {
    /// Waits for its build, if it is not there yet.
    pub(super) async fn prepared_environment(&self) -> Result<Option<Arc<Environment>>> {
        let config = self.site.config();
        if !config.setup.has_environment() {
            return Ok(None);
        }
        let backend = self.site.choose_placement().await?.backend;
        let requester = Requester { activity: self.site.activity.clone(), audit: self.site.audit(), wants_new: false };
        self.site.host.environments.get(config, backend, requester).await
    }

    /// Call this after adding the hooks that bring the workspace's own files.
    pub(super) fn add_environment(
        self: &Arc<Self>,
        launch: &mut Launch,
        backend: &dyn Backend,
        spec: &Spec,
    ) -> Result<()> {
        let marker = self.site.store().path_of(HAS_LINKS);
        *self.prepared_links.lock() = None;
        if spec.prepared.is_none() && !marker.exists() {
            return Ok(());
        }
        let remote = launch.started.remote.as_ref();
        let workdir = remote.map(|remote| remote.workdir.clone()).or_else(|| backend.workdir(spec));
        let workdir = workdir.context("the workdir is unknown")?;
        let copies = remote.map(|remote| format!("{}/copy", remote.prepared_dir));
        if !self.site.config().setup.extra_pip.is_empty() {
            put_venv_on_path(&mut launch.started.settings, &workdir);
        }
        let in_sandbox = |folder: &PathBuf| {
            let name = folder.file_name().unwrap_or_default().display();
            anyhow::Ok(match &copies {
                Some(copies) => format!("{copies}/{name}"),
                None if backend.has_mounts() => format!("{PREPARED_DIR}/{name}"),
                None => path_text(folder)?.into(),
            })
        };
        let environment = spec.prepared.as_ref().map(in_sandbox).transpose()?;
        let source = spec.prepared.clone().zip(environment.clone());
        let mounts = spec.options.mounts.iter().map(|mount| mount.name.as_str());
        let except = mounts.chain([SKILLS_FOLDER, OWN_FOLDER]).map(Into::into).collect();
        *self.prepared_links.lock() = Some(LinkPrepared { environment, workdir, except });

        let this = self.clone();
        launch.on_ready.push(hook(|awake| async move {
            let has_environment = source.is_some();
            if has_environment && !marker.exists() {
                File::create(&marker).with_context(|| format!("cannot create {}", marker.display()))?;
            }
            if let Some(copies) = copies {
                this.send_copy(&awake, copies, source).await.context("cannot send the prepared environment")?;
            }
            this.link_environment(&awake).await;
            if !has_environment {
                std::fs::remove_file(marker).ok();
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

    /// Makes `source`, a host folder and its path in `copies`, the only thing there.
    async fn send_copy(&self, awake: &Awake, copies: String, source: Option<(PathBuf, String)>) -> Result<()> {
        if let Some((_, path)) = &source
            && awake.ask::<Option<FileStat>>(&Request::Tree(TreeRequest::Inspect(path.clone()))).await?.is_some()
        {
            return Ok(());
        }
        awake.remove_tree(copies).await?;
        let Some((folder, path)) = source else { return Ok(()) };
        let _step = self.site.activity.begin("Sending the prepared environment".into());
        awake.send_tree(folder, path, Old::Replaced).await
    }
}
