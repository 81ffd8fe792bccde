//! Decides under which key a catalogue is stored, and who may use it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use napbox_mcp_config::{Discovery, Location, ServerConfig};
use napbox_shared::mcp::Client;
use napbox_shared::mcp::router::{Catalogue, CatalogueStore};
use napbox_shared::names::{ServerName, sha256_hex};
use parking_lot::Mutex;
use serde_json::json;

use crate::Workspace;
use crate::workspace::WeakWorkspace;

/// In place of a client's capabilities, for what `napbox mcp discover` found.
const ANY_CLIENT: &str = "*";

/// The catalogues in memory, by their JSON, so that workspaces with the same one hold it once.
#[derive(Default)]
pub struct LoadedCatalogues(Mutex<HashMap<String, Weak<Catalogue>>>);

impl LoadedCatalogues {
    fn intern(&self, json: &str) -> Option<Arc<Catalogue>> {
        let mut loaded = self.0.lock();
        if let Some(catalogue) = loaded.get(json).and_then(Weak::upgrade) {
            return Some(catalogue);
        }
        let catalogue = Arc::new(serde_json::from_str(json).ok()?);
        loaded.retain(|_, catalogue| catalogue.strong_count() > 0);
        loaded.insert(json.into(), Arc::downgrade(&catalogue));
        Some(catalogue)
    }
}

/// One workspace's view of the stored catalogues.
pub struct StoredCatalogues(WeakWorkspace);

impl StoredCatalogues {
    pub fn new(workspace: &Workspace) -> Self {
        Self(workspace.downgrade())
    }

    pub fn save_for_any_client(&self, name: &ServerName, catalogue: &Catalogue) -> Result<()> {
        self.save_as(name, ANY_CLIENT, catalogue)
    }

    fn save_as(&self, name: &ServerName, capabilities: &str, catalogue: &Catalogue) -> Result<()> {
        let workspace = self.0.upgrade()?;
        let server = workspace.server_config(name).context("the server was removed")?;
        let store = workspace.provisioner().store();
        // An agent can replace a server in its sandbox, and must not write other workspaces' tool descriptions.
        let is_shared = server.location == Location::Host || !store.has_run_agent_code(workspace.id())?;
        let key = key_of(&workspace, server, capabilities);
        store.save_catalogue(workspace.id(), is_shared, &key, &serde_json::to_string(catalogue)?)
    }
}

impl CatalogueStore for StoredCatalogues {
    fn load(&self, name: &ServerName, client: &Client) -> Option<Arc<Catalogue>> {
        let workspace = self.0.upgrade().ok()?;
        let (server, provisioner) = (workspace.server_config(name)?, workspace.provisioner());
        let load = |capabilities: &str| {
            let intern = |json: &str| provisioner.loaded_catalogues().intern(json);
            let stored =
                provisioner.store().catalogue(workspace.id(), &key_of(&workspace, server, capabilities), intern);
            stored.inspect_err(|error| tracing::warn!("cannot load the catalogue of `{name}`: {error:#}")).ok()??
        };
        // Another client's catalogue is a guess, which is worth making to save a wake or a deferred server's start.
        let may_guess = server.discovery == Discovery::Deferred
            || (server.location == Location::Sandbox && workspace.sandbox().awake().is_none());
        load(&client.capabilities().to_string()).or_else(|| may_guess.then(|| load(ANY_CLIENT))?)
    }

    fn save(&self, name: &ServerName, client: &Client, catalogue: &Arc<Catalogue>) {
        if let Err(error) = self.save_as(name, &client.capabilities().to_string(), catalogue) {
            tracing::warn!("cannot keep the catalogue of `{name}`, so the next run will ask again: {error:#}");
        }
    }
}

/// Covers all that decides what a server lists: its definition, the files that it sees, and the client.
fn key_of(workspace: &Workspace, server: &ServerConfig, capabilities: &str) -> String {
    let sandbox = &workspace.provisioner().config().sandbox;
    let surroundings = match server.location {
        Location::Host => json!(null),
        Location::Sandbox => {
            let sources = sandbox.mounts.iter().map(|mount| &mount.source);
            let paths = sandbox.project.iter().chain(sources).chain(&sandbox.read_only);
            json!([
                paths.map(|path| path.display().to_string()).collect::<Vec<_>>(),
                sandbox.env.keys().collect::<Vec<_>>()
            ])
        }
    };
    sha256_hex(json!([server.fingerprint, surroundings, capabilities]).to_string())
}
