//! Decides under which key a catalogue is stored, and who may use it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use async_trait::async_trait;
use napbox_config::Config;
use napbox_mcp_config::{Discovery, Location, ServerConfig};
use napbox_shared::mcp::Client;
use napbox_shared::mcp::router::{Catalogue, CatalogueStore};
use napbox_shared::{ServerName, sha256_hex};
use parking_lot::Mutex;
use serde_json::json;

use super::{Common, Servers};
use crate::server_set::changes::prefix_of_added;
use crate::{Lifecycle, ServerSet};

/// The capabilities key for a catalogue from `napbox mcp discover`, which any client may use.
const ANY_CLIENT: &str = "*";

/// Interns catalogues by their JSON, so that workspaces with the same catalogue share one copy.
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

/// The stored catalogues of one server, as it was defined in one workspace when it was added to the router.
pub struct StoredCatalogues {
    lifecycle: Arc<Lifecycle>,
    common: Arc<Common>,
    server_set: Arc<ServerSet>,
    name: ServerName,
}

impl StoredCatalogues {
    pub fn new(servers: &Servers, server_set: &Arc<ServerSet>, name: &ServerName) -> Self {
        let Servers { lifecycle, common, .. } = servers;
        Self {
            lifecycle: lifecycle.clone(),
            common: common.clone(),
            server_set: server_set.clone(),
            name: name.clone(),
        }
    }

    pub async fn save_for_any_client(&self, catalogue: &Catalogue) -> Result<()> {
        self.save_as(ANY_CLIENT, catalogue).await
    }

    async fn save_as(&self, capabilities: &str, catalogue: &Catalogue) -> Result<()> {
        let server = self.server_set.server(&self.name).context("the server was removed")?;
        let store = self.lifecycle.site.store();
        let save = |is_shared, capabilities: &str, json| {
            store.save_catalogue(is_shared, self.key_of(server, capabilities), json)
        };
        // An agent can replace a server in its sandbox, and must not write other workspaces' tool descriptions.
        let is_pristine = !self.server_set.differs_from_config(server)
            && (server.location == Location::Host || !store.has_run_agent_code().await?);
        if server.secret_names.is_empty() {
            return save(is_pristine, capabilities, serde_json::to_string(catalogue)?).await;
        }
        // A catalogue fetched with a user's secret is private. Only its tools are shared, and only to avoid a wake.
        if is_pristine && server.location == Location::Sandbox && server.definition.launch().is_some() {
            save(true, &lent(capabilities), serde_json::to_string(&catalogue.tools_alone())?).await?;
        }
        save(false, capabilities, serde_json::to_string(catalogue)?).await
    }

    /// Hashes everything that affects what a server lists: its definition, the files that it sees, and the client.
    fn key_of(&self, server: &ServerConfig, capabilities: &str) -> String {
        let Config { sandbox, setup, .. } = &*self.lifecycle.site.config();
        let surroundings = match server.location {
            Location::Host => json!(null),
            Location::Sandbox => {
                let sources = sandbox.mounts.iter().map(|mount| &mount.source);
                let paths = sandbox.project.iter().chain(sources).chain(&sandbox.read_only).chain(&sandbox.writable);
                json!([
                    paths.map(|path| path.display().to_string()).collect::<Vec<_>>(),
                    sandbox.env.keys().collect::<Vec<_>>(),
                    setup.digest(),
                ])
            }
        };

        let key = sha256_hex(json!([server.fingerprint, server.secret_names, surroundings, capabilities]).to_string());
        if self.server_set.is_added(&self.name) {
            return format!("{}{}{key}", prefix_of_added(&self.name), server.fingerprint);
        }
        key
    }
}

#[async_trait]
impl CatalogueStore for StoredCatalogues {
    async fn load(&self, client: &Client) -> Option<Arc<Catalogue>> {
        let server = self.server_set.server(&self.name)?;
        let capabilities = client.capabilities().to_string();
        let mut wanted = vec![capabilities.clone()];
        // Another client's catalogue may be inexact, but using it avoids a wake or a deferred server's start.
        if server.discovery == Discovery::Deferred
            || (server.location == Location::Sandbox && self.lifecycle.sandbox.awake().is_none())
        {
            wanted.push(ANY_CLIENT.into());
            wanted.extend(
                [lent(&capabilities), lent(ANY_CLIENT)].into_iter().filter(|_| !server.secret_names.is_empty()),
            );
        }
        for capabilities in wanted {
            let stored = self.lifecycle.site.store().catalogue(self.key_of(server, &capabilities)).await;
            let stored =
                stored.inspect_err(|error| tracing::warn!("cannot load the catalogue of `{}`: {error:#}", self.name));
            if let Some(catalogue) = stored.ok().flatten().and_then(|json| self.common.catalogues.intern(&json)) {
                return Some(catalogue);
            }
        }
        None
    }

    async fn save(&self, client: &Client, catalogue: &Arc<Catalogue>) {
        if let Err(error) = self.save_as(&client.capabilities().to_string(), catalogue).await {
            tracing::warn!("cannot keep the catalogue of `{}`, so the next run will ask again: {error:#}", self.name);
        }
    }
}

/// The capabilities key for tools that were listed with another workspace's secret.
fn lent(capabilities: &str) -> String {
    format!("lent {capabilities}")
}
