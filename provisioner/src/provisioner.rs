//! What all the workspaces of one process share.

use std::sync::Arc;

use napbox_shared::names::WorkspaceId;

use crate::servers::{LoadedCatalogues, Roster};
use crate::skills::Sources;
use crate::store::Store;
use crate::{Config, Workspace};

/// Hands out workspaces that share one configuration and one state directory. Clones are cheap.
#[derive(Clone)]
pub struct Provisioner(Arc<Shared>);

struct Shared {
    config: Config,
    store: Store,
    skill_sources: Sources,
    loaded_catalogues: LoadedCatalogues,
    plain_roster: Arc<Roster>,
}

impl Provisioner {
    /// Starts nothing and writes nothing.
    pub fn new(config: Config) -> Self {
        Self(Arc::new(Shared {
            skill_sources: Sources::new(&config),
            loaded_catalogues: LoadedCatalogues::default(),
            plain_roster: Roster::new(&config.servers, &Default::default()).into(),
            store: Store::new(config.state_dir.clone()),
            config,
        }))
    }

    /// The workspace with this id, asleep.
    pub fn workspace(&self, id: WorkspaceId) -> Workspace {
        Workspace::new(self.clone(), id)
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
