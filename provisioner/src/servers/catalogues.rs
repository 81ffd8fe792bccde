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

use super::Roster;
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

/// The stored catalogues of one server, as one workspace had it when the router took it in.
pub struct StoredCatalogues {
    workspace: WeakWorkspace,
    roster: Arc<Roster>,
    name: ServerName,
}

impl StoredCatalogues {
    pub fn new(workspace: &Workspace, roster: &Arc<Roster>, name: &ServerName) -> Self {
        Self { workspace: workspace.downgrade(), roster: roster.clone(), name: name.clone() }
    }

    pub fn save_for_any_client(&self, catalogue: &Catalogue) -> Result<()> {
        self.save_as(ANY_CLIENT, catalogue)
    }

    fn save_as(&self, capabilities: &str, catalogue: &Catalogue) -> Result<()> {
        let workspace = self.workspace.upgrade()?;
        let server = self.roster.server(&self.name).context("the server was removed")?;
        let (store, id) = (workspace.provisioner().store(), workspace.id());
        let save = |is_shared, capabilities: &str, catalogue: &Catalogue| {
            let key = self.key_of(&workspace, server, capabilities);
            store.save_catalogue(id, is_shared, &key, &serde_json::to_string(catalogue)?)
        };
        // An agent can replace a server in its sandbox, and must not write other workspaces' tool descriptions.
        let is_pristine = !self.roster.differs_from_config(server)
            && (server.location == Location::Host || !store.has_run_agent_code(id)?);
        if server.secret_names.is_empty() {
            return save(is_pristine, capabilities, catalogue);
        }
        // What was fetched with a user's key is that user's. Its tools alone are lent, and only to spare a wake.
        if is_pristine && server.location == Location::Sandbox && server.definition.launch().is_some() {
            save(true, &lent(capabilities), &catalogue.tools_alone())?;
        }
        save(false, capabilities, catalogue)
    }

    /// Covers all that decides what a server lists: its definition, the files that it sees, and the client.
    fn key_of(&self, workspace: &Workspace, server: &ServerConfig, capabilities: &str) -> String {
        let sandbox = &workspace.provisioner().config().sandbox;
        let surroundings = match server.location {
            Location::Host => json!(null),
            Location::Sandbox => {
                let sources = sandbox.mounts.iter().map(|mount| &mount.source);
                let paths = sandbox.project.iter().chain(sources).chain(&sandbox.read_only);
                json!([
                    paths.map(|path| path.display().to_string()).collect::<Vec<_>>(),
                    sandbox.env.keys().collect::<Vec<_>>(),
                    workspace.provisioner().config().setup.digest(),
                ])
            }
        };

        let key = sha256_hex(json!([server.fingerprint, server.secret_names, surroundings, capabilities]).to_string());
        if self.roster.is_added(&self.name) {
            return format!("{}{}{key}", prefix_of_added(&self.name), server.fingerprint);
        }
        key
    }
}

impl CatalogueStore for StoredCatalogues {
    fn load(&self, client: &Client) -> Option<Arc<Catalogue>> {
        let (workspace, name) = (self.workspace.upgrade().ok()?, &self.name);
        let (server, provisioner) = (self.roster.server(name)?, workspace.provisioner());
        let load = |capabilities: &str| {
            let intern = |json: &str| provisioner.loaded_catalogues().intern(json);
            let key = self.key_of(&workspace, server, capabilities);
            let stored = provisioner.store().catalogue(workspace.id(), &key, intern);
            stored.inspect_err(|error| tracing::warn!("cannot load the catalogue of `{name}`: {error:#}")).ok()??
        };
        // Another client's catalogue is a guess, which is worth making to save a wake or a deferred server's start.
        let may_guess = server.discovery == Discovery::Deferred
            || (server.location == Location::Sandbox && workspace.sandbox().awake().is_none());
        let capabilities = client.capabilities().to_string();
        let borrow = || load(&lent(&capabilities)).or_else(|| load(&lent(ANY_CLIENT)));
        let guess = || load(ANY_CLIENT).or_else(|| (!server.secret_names.is_empty()).then(borrow)?);
        load(&capabilities).or_else(|| may_guess.then(guess)?)
    }

    fn save(&self, client: &Client, catalogue: &Arc<Catalogue>) {
        if let Err(error) = self.save_as(&client.capabilities().to_string(), catalogue) {
            tracing::warn!("cannot keep the catalogue of `{}`, so the next run will ask again: {error:#}", self.name);
        }
    }
}

/// In place of a client's capabilities, for the tools that were listed with another workspace's key.
fn lent(capabilities: &str) -> String {
    format!("lent {capabilities}")
}

/// How the keys of an added server's catalogues start, so that they can go with it. Its fingerprint comes next.
pub fn prefix_of_added(name: &ServerName) -> String {
    format!("added {} ", sha256_hex(name.as_str()))
}
