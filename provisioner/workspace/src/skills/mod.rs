//! A workspace's skills. Nothing here wakes the sandbox unless the mirror is out of date.

mod changes;
mod protocol;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use napbox_base::{Error, SKILLS_FOLDER};
use napbox_shared::mcp::router::Router;
use napbox_shared::view::{self, Window};
use napbox_shared::without_dots;
use napbox_skills::{SkillInfo, View, catalogue};

use crate::lifecycle::Purpose;
use crate::{Files, Lifecycle, Site, WakePolicy};

pub struct Skills {
    site: Arc<Site>,
    lifecycle: Arc<Lifecycle>,
    files: Files,
    /// Used to notify clients of each change.
    router: Arc<Router>,
}

impl Skills {
    pub(crate) fn new(lifecycle: Arc<Lifecycle>, router: Arc<Router>) -> Self {
        Self { site: lifecycle.site.clone(), files: Files::new(lifecycle.clone()), lifecycle, router }
    }

    pub async fn list(&self) -> Result<Vec<SkillInfo>, Error> {
        Ok(self.lifecycle.interruptible(Purpose::Work, self.read(|skills| skills.infos())).await??)
    }

    /// Runs `work` on the skills as they are now, on a thread that may block.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&View<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.read_as(WakePolicy::AsNeeded, work).await
    }

    pub async fn read_as<T: Send + 'static>(
        &self,
        wake: WakePolicy,
        work: impl FnOnce(&View<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.lifecycle.refresh_mirror(wake).await?;
        self.lifecycle.deliveries.with_view(work).await
    }

    /// The skills that the model may use, in at most `budget_bytes`; empty if there are none.
    pub(crate) async fn catalogue(&self, budget_bytes: usize) -> String {
        let rendered = self.read(move |skills| Ok(catalogue::render(&skills.list()?.skills, budget_bytes)));
        rendered.await.inspect_err(|error| tracing::warn!("cannot list the skills: {error:#}")).unwrap_or_default()
    }

    /// Reads a path in `<workdir>/skills`. `None` for any other, and for one that only the sandbox can resolve.
    pub(crate) async fn read_path(&self, path: &str, window: Window) -> Result<Option<view::View>> {
        let workdir = PathBuf::from(self.site.workdir().await.unwrap_or_default());
        let start = self.site.config().sandbox.project.as_ref().unwrap_or(&workdir);
        let path = without_dots(&start.join(path));
        let Ok(inner) = path.strip_prefix(workdir.join(SKILLS_FOLDER)).map(PathBuf::from) else {
            return Ok(None);
        };
        self.read(move |skills| skills.open_path(&inner)?.map(|node| node.show(&path, window)).transpose()).await
    }
}
