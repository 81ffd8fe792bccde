//! Stores and finds the catalogues of a workspace's servers.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use async_trait::async_trait;
use napbox_mcp_config::{Discovery, Location, ServerConfig};
use napbox_shared::mcp::router::{Catalogue, CatalogueStore, Stored, Turn};
use napbox_shared::mcp::{CallError, Client};
use napbox_shared::{ServerName, sha256_hex};
use parking_lot::Mutex;
use serde_json::json;

use super::sharing::{Sharing, is_personal, surroundings};
use super::turns::Role;
use super::{Common, Servers};
use crate::lifecycle::Purpose;
use crate::server_set::changes::prefix_of_added;
use crate::{Lifecycle, ServerSet};

/// The labels of the catalogues from `napbox mcp discover`. The first is of the handshake era.
const ANY_CLIENT: &str = "*";
const ANY_MODERN_CLIENT: &str = "* modern";
/// After so many others have tried in vain, a workspace asks for itself. A broken server would form a queue otherwise.
const MAX_LEADERS: usize = 2;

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
    /// Weak to avoid a cycle: its router owns this.
    servers: Weak<Servers>,
    lifecycle: Arc<Lifecycle>,
    common: Arc<Common>,
    server_set: Arc<ServerSet>,
    name: ServerName,
}

impl StoredCatalogues {
    pub fn new(servers: &Arc<Servers>, server_set: &Arc<ServerSet>, name: &ServerName) -> Self {
        Self {
            servers: Arc::downgrade(servers),
            lifecycle: servers.lifecycle.clone(),
            common: servers.common.clone(),
            server_set: server_set.clone(),
            name: name.clone(),
        }
    }

    pub async fn save_for_era_of(&self, client: &Client, catalogue: &Catalogue) -> Result<()> {
        self.save_as(if client.is_modern() { ANY_MODERN_CLIENT } else { ANY_CLIENT }, catalogue).await
    }

    fn server(&self) -> Result<&ServerConfig> {
        self.server_set.server(&self.name).context("the server was removed")
    }

    async fn sharing(&self) -> Result<Sharing> {
        let server = self.server()?;
        let current = self.servers.upgrade().map(|servers| servers.current()).unwrap_or_default();
        Ok(Sharing::of(&self.lifecycle.site, server, self.server_set.differs_from_config(server), &current).await)
    }

    async fn save_as(&self, kind: &str, catalogue: &Catalogue) -> Result<()> {
        let (server, sharing, store) = (self.server()?, self.sharing().await?, self.lifecycle.site.store());
        let json = serde_json::to_string(catalogue)?;
        // A catalogue fetched with a user's secret is private. Only its tools are shared, and only to avoid a wake.
        let (label, offered) = match is_personal(&self.lifecycle.site.config(), server) {
            false => (kind.to_owned(), json.clone()),
            true => (lent(kind), serde_json::to_string(&catalogue.tools_alone())?),
        };
        if sharing.gives_to_all {
            store.save_catalogue(true, self.key_of(server, &label), offered).await?;
        } else if let Some(digest) = sharing.digest_for(&label).filter(|_| sharing.is_untouched) {
            store.save_catalogue_for_alike(&digest, offered).await?;
        }
        store.save_catalogue(false, self.key_of(server, kind), json).await
    }

    /// The JSON of a catalogue, and whether it is only a stand-in.
    async fn find(&self, client: &Client) -> Result<Option<(String, bool)>> {
        let (server, store) = (self.server()?, self.lifecycle.site.store());
        let is_awake = self.lifecycle.sandbox.awake().is_some();
        // 0.1.0 stored a catalogue under the capabilities alone, whatever the revision.
        let mut wanted = vec![kind_of(client), client.without_tasks().capabilities().to_string()];
        // Another client's catalogue may be inexact, but using it avoids a wake or a deferred server's start.
        if server.discovery == Discovery::Deferred || (server.location == Location::Sandbox && !is_awake) {
            wanted.extend(client.is_modern().then(|| ANY_MODERN_CLIENT.into()));
            wanted.push(ANY_CLIENT.into());
            if is_personal(&self.lifecycle.site.config(), server) {
                wanted.extend(wanted.clone().iter().map(|label| lent(label)));
            }
        }
        for label in &wanted {
            if let Some(json) = store.catalogue(self.key_of(server, label)).await? {
                return Ok(Some((json, *label != wanted[0])));
            }
        }
        let sharing = self.sharing().await?;
        // Its own files may change what the server lists, and asking costs no wake now.
        if is_awake && !sharing.is_untouched && server.discovery != Discovery::Deferred {
            return Ok(None);
        }
        for (label, digest) in wanted.iter().filter_map(|label| Some((label, sharing.digest_for(label)?))) {
            if let Some(json) = store.catalogue_of_alike(&digest).await? {
                // The shared one can make way for others, and holds only while the app adds and removes nothing here.
                store.save_catalogue(false, self.key_of(server, label), json.clone()).await?;
                return Ok(Some((json, *label != wanted[0])));
            }
        }
        Ok(None)
    }

    async fn follow_or_lead(&self, client: &Client) -> Result<Turn> {
        for _ in 0..MAX_LEADERS {
            let sharing = self.sharing().await?;
            let Some(group) = &sharing.group else { break };
            let group = format!("{group} {}", kind_of(client));
            match self.common.turns.join(&group, self.lifecycle.site.id(), sharing.is_untouched) {
                // The last leader may have finished just now.
                Role::Leads(lead) => return Ok(self.load(client).await.map_or(Turn::Ask(Box::new(lead)), Turn::Found)),
                // One that is awake may hold the place in the pool which the leader waits for.
                Role::Follows(mut progress) if self.lifecycle.sandbox.awake().is_none() => {
                    let following = async {
                        let mut found = self.load(client).await;
                        while found.is_none() && progress.changed().await.is_ok() {
                            found = self.load(client).await;
                        }
                        found
                    };
                    if let Some(stored) = self.lifecycle.interruptible(Purpose::Work, following).await? {
                        return Ok(Turn::Found(stored));
                    }
                }
                Role::Follows(_) | Role::Alone => break,
            }
        }
        Ok(self.load(client).await.map_or(Turn::Ask(Box::new(())), Turn::Found))
    }

    /// Hashes everything that affects what a server lists: its definition, the files that it sees, and the client.
    fn key_of(&self, server: &ServerConfig, label: &str) -> String {
        let surroundings = surroundings(&self.lifecycle.site.config(), server);
        let key = sha256_hex(json!([server.fingerprint, server.secret_names, surroundings, label]).to_string());
        if self.server_set.is_added(&self.name) {
            return format!("{}{}{key}", prefix_of_added(&self.name), server.fingerprint);
        }
        key
    }
}

#[async_trait]
impl CatalogueStore for StoredCatalogues {
    async fn load(&self, client: &Client) -> Option<Stored> {
        let stored = self.find(client).await;
        let stored =
            stored.inspect_err(|error| tracing::warn!("cannot load the catalogue of `{}`: {error:#}", self.name));
        let (json, is_stand_in) = stored.ok()??;
        Some(Stored { catalogue: self.common.catalogues.intern(&json)?, is_stand_in })
    }

    async fn save(&self, client: &Client, catalogue: &Arc<Catalogue>) {
        if let Err(error) = self.save_as(&kind_of(client), catalogue).await {
            tracing::warn!("cannot keep the catalogue of `{}`, so the next run will ask again: {error:#}", self.name);
        }
    }

    async fn wait_for_turn(&self, client: &Client) -> Result<Turn, CallError> {
        self.follow_or_lead(client).await.map_err(|error| CallError::Failed(format!("{error:#}")))
    }
}

/// The label of a client's own catalogue: all that a server is told of it in a handshake.
fn kind_of(client: &Client) -> String {
    format!("{} {}", client.version(), client.capabilities())
}

/// The label of tools that were listed with another workspace's secret.
fn lent(label: &str) -> String {
    format!("lent {label}")
}
