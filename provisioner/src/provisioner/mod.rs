//! What all the workspaces of one process share.

mod listing;
mod metrics;
mod pool;
mod registry;
mod retention;
mod running;
pub(crate) mod spare;
mod spares;

use std::sync::Arc;

use futures::future::join_all;
use napbox_shared::names::WorkspaceId;

pub use listing::{WorkspaceFilter, WorkspacePage, WorkspaceSummary};
use metrics::Counters;
use pool::Pool;
pub(crate) use pool::SHUT_DOWN;
pub(crate) use registry::Memory;
use registry::Registry;
pub use retention::Pruned;
use running::Running;
use spares::Spares;

use crate::servers::{LoadedCatalogues, Roster};
use crate::skills::Sources;
use crate::store::{Erasure, Store};
use crate::workspace::events::EventBatch;
use crate::{Config, Error, Workspace};

/// Hands out workspaces that share one configuration and one state directory. Clones are cheap.
#[derive(Clone)]
pub struct Provisioner(Arc<Shared>);

struct Shared {
    config: Config,
    store: Store,
    skill_sources: Sources,
    loaded_catalogues: LoadedCatalogues,
    plain_roster: Arc<Roster>,
    registry: Registry,
    running: Running,
    pool: Pool,
    spares: Spares,
    counters: Counters,
    event_batch: EventBatch,
    records_every_use: bool,
}

impl Provisioner {
    /// Starts nothing and writes nothing.
    pub fn new(config: Config) -> Self {
        Self::with(config, true)
    }

    /// For a command or a stdio conversation, whose workspace gets no record until it has something to keep.
    pub(crate) fn for_one_client(config: Config) -> Self {
        Self::with(config, false)
    }

    fn with(config: Config, records_every_use: bool) -> Self {
        Self(Arc::new(Shared {
            registry: Registry::default(),
            running: Running::default(),
            pool: Pool::new(&config.pool),
            spares: Spares::default(),
            counters: Counters::default(),
            event_batch: EventBatch::default(),
            records_every_use,
            skill_sources: Sources::new(&config),
            loaded_catalogues: LoadedCatalogues::default(),
            plain_roster: Roster::new(&config.servers, &Default::default()).into(),
            store: Store::new(config.state_dir.clone(), config.workspace.delete_after),
            config,
        }))
    }

    /// The workspace with this id, which exists from its first use. All handles on it share one sandbox.
    pub fn workspace(&self, id: WorkspaceId) -> Workspace {
        self.0.registry.get_or_make(id, |id, memory| Workspace::new(self.clone(), id, memory))
    }

    /// The workspace with this id, unless it was never used or has been destroyed.
    pub async fn find_workspace(&self, id: WorkspaceId) -> Result<Option<Workspace>, Error> {
        let exists = match self.store().workspace(&id)? {
            Some(record) => record.erasure != Some(Erasure::Destroy),
            None => self.store().folders(&id).workdir.exists(),
        };
        Ok(exists.then(|| self.workspace(id)))
    }

    /// Closes every workspace, and refuses all later use.
    ///
    /// Without this, a workspace whose handles are dropped stays awake until it is idle or this process ends.
    pub async fn shutdown(&self) {
        self.0.pool.close();
        let workspaces = self.0.registry.all_held();
        tokio::join!(join_all(workspaces.iter().map(Workspace::close)), self.0.spares.close());
        self.store_events();
        self.store().shorten_log();
    }

    pub(crate) fn registry(&self) -> &Registry {
        &self.0.registry
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.0.pool
    }

    pub(crate) fn counters(&self) -> &Counters {
        &self.0.counters
    }

    pub(crate) fn event_batch(&self) -> &EventBatch {
        &self.0.event_batch
    }

    pub(crate) fn records_every_use(&self) -> bool {
        self.0.records_every_use
    }

    pub(crate) fn config(&self) -> &Config {
        &self.0.config
    }

    pub(crate) fn skill_sources(&self) -> &Sources {
        &self.0.skill_sources
    }

    pub(crate) fn loaded_catalogues(&self) -> &LoadedCatalogues {
        &self.0.loaded_catalogues
    }

    /// The servers of a workspace without changes, variables and secrets.
    pub(crate) fn plain_roster(&self) -> &Arc<Roster> {
        &self.0.plain_roster
    }

    pub(crate) fn store(&self) -> &Store {
        &self.0.store
    }
}
