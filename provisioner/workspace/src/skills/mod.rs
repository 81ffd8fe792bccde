//! A workspace's skills. Nothing here wakes the sandbox unless the mirror is out of date.

mod changes;
mod protocol;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use napbox_base::{Error, SKILLS_FOLDER};
use napbox_shared::mcp::router::Router;
use napbox_shared::task::spawn_blocking;
use napbox_shared::view::{self, Selection};
use napbox_shared::without_dots;
use napbox_skills::catalogue::{self, Catalogue};
use napbox_skills::{SkillInfo, View};

use crate::{CallContext, Files, Lifecycle, Site, WakePolicy, introduction};

/// The catalogue's bytes for an MCP client, which may cut each text near 2 KB.
const ROOM_IN_TOOL: usize = 1800;
const ROOM_IN_INSTRUCTIONS: usize = 1850;
const LEAST_ROOM_IN_INSTRUCTIONS: usize = 700;
const ROOM_FOR_SERVERS: usize = 400;
const ROOM_IN_A_PROGRAM: usize = 64 << 10;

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
        self.list_as(WakePolicy::AsNeeded).await
    }

    pub async fn list_as(&self, wake: WakePolicy) -> Result<Vec<SkillInfo>, Error> {
        Ok(self.lifecycle.interruptible(wake.into(), self.read_as(wake, |skills| skills.infos())).await??)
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

    /// Begins the search that a [`catalogue`](Self::catalogue) with the same `asked` will need.
    pub(crate) fn search_ahead(&self, asked: Instant) {
        let config = self.site.host.config.clone();
        if !config.skill_sources.is_empty() {
            drop(spawn_blocking(move || config.skill_sources.search_ahead(asked)));
        }
    }

    /// The skills that the model may use, for a request that came at `asked`; empty if there are none.
    pub(crate) async fn catalogue(&self, context: &CallContext, asked: Instant) -> Catalogue {
        let (in_tool, in_instructions) =
            if context.cuts_texts { (ROOM_IN_TOOL, self.room_in_instructions().await) } else { (0, ROOM_IN_A_PROGRAM) };
        let rendered =
            self.read(move |skills| Ok(catalogue::render(&skills.list_since(asked)?.skills, in_tool, in_instructions)));
        rendered.await.inspect_err(|error| tracing::warn!("cannot list the skills: {error:#}")).unwrap_or_default()
    }

    /// It follows from the configuration alone, so that both places agree on where the list is divided.
    async fn room_in_instructions(&self) -> usize {
        let for_servers = if self.site.config().servers.is_empty() { 0 } else { ROOM_FOR_SERVERS };
        let taken = introduction::write(&self.site).await.len() + for_servers;
        ROOM_IN_INSTRUCTIONS.saturating_sub(taken).max(LEAST_ROOM_IN_INSTRUCTIONS)
    }

    /// Reads a path in `<workdir>/skills`. `None` for any other, and for one that only the sandbox can read.
    pub(crate) async fn read_path(&self, path: &str, selection: Selection) -> Result<Option<view::View>> {
        let workdir = PathBuf::from(self.site.workdir().await.unwrap_or_default());
        let config = self.site.config();
        let start = config.sandbox.project.as_ref().unwrap_or(&workdir);
        let path = without_dots(&start.join(path));
        let Ok(inner) = path.strip_prefix(workdir.join(SKILLS_FOLDER)).map(PathBuf::from) else {
            return Ok(None);
        };
        self.read(move |skills| skills.open_path(&inner)?.map_or(Ok(None), |node| node.show(&path, selection))).await
    }
}
