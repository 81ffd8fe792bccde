//! Keeps the router in sync with the configuration and the stored settings, which this process or another may change at any time.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use napbox_mcp_config::{Discovery, ServerConfig};
use napbox_shared::mcp::router::{NewServer, Retired};
use napbox_shared::mcp::upstream::Server;
use napbox_shared::protocol::{ForgetServer, Request};
use napbox_shared::task;

use super::Servers;
use super::catalogues::StoredCatalogues;
use crate::ServerSet;

/// The longest that a hung sandbox can delay a change.
const FORGET_TIMEOUT: Duration = Duration::from_secs(10);

impl Servers {
    /// Applies any settings that changed since the last request. If they cannot be read, the servers stay as they are.
    pub async fn refresh(self: &Arc<Self>) -> Arc<ServerSet> {
        if let Err(error) = self.try_refresh().await {
            tracing::warn!("cannot read the settings of the workspace `{}`: {error:#}", self.site.id());
        }
        self.store_failures_soon();
        self.current()
    }

    /// Removed and replaced servers are stopped in the background.
    pub(super) async fn try_refresh(self: &Arc<Self>) -> Result<()> {
        let mut revision = self.revision.lock().await;
        let config = self.site.host.config.refresh().await;
        let configured = &config.servers;
        let record = self.site.store().settings().await.inspect_err(|error| {
            if revision.is_none() {
                *self.server_set.lock() = ServerSet::unknown(configured, &format!("{error:#}")).into();
            }
        })?;
        let newest = (config.generation, record.revision.clone());
        if revision.as_ref() == Some(&newest) {
            return Ok(());
        }
        let server_set = if record.servers.is_empty() && record.env.is_empty() && record.secrets.is_empty() {
            self.common.default_server_set(&config)
        } else {
            Arc::new(ServerSet::new(configured, &record))
        };
        let before = std::mem::replace(&mut *self.server_set.lock(), server_set.clone());

        let is_new = |server: &&ServerConfig| {
            let name = &server.definition.name;
            let origin = |server_set: &ServerSet| {
                (server_set.is_added(name), server_set.is_agents(name), server_set.differs_from_config(server))
            };
            // The proxy holds a placeholder's value, so a new one takes no restart.
            let placeholders = server.placeholders.clone();
            before.server(name).is_none_or(|known| ServerConfig { placeholders, ..known.clone() } != **server)
                || origin(&before) != origin(&server_set)
        };
        let new_servers = server_set.usable().filter(is_new).map(|server| self.new_server(&server_set, server));
        let names: Vec<_> = server_set.usable().map(|server| &server.definition.name).collect();
        for retired in self.router.set_servers(&names, new_servers.collect()) {
            task::spawn(self.clone().drain_and_stop(retired));
        }
        server_set.usable().for_each(|server| self.observe(server));
        self.failures.changed.notify_one();
        if revision.replace(newest).is_some() && listed(&before) != listed(&server_set) {
            let router = self.router.clone();
            task::spawn(async move { router.announce_new_lists().await });
        }
        Ok(())
    }

    fn new_server(self: &Arc<Self>, server_set: &Arc<ServerSet>, server: &ServerConfig) -> NewServer {
        NewServer {
            definition: server.definition.clone(),
            connector: self.connector(server, server_set.differs_from_config(server)),
            deferred: server.discovery == Discovery::Deferred,
            store: Some(Arc::new(StoredCatalogues::new(self, server_set, &server.definition.name))),
        }
    }

    /// Applies a change that was just stored, and waits until the servers that it removed have stopped.
    pub(crate) async fn apply_stored_settings(self: &Arc<Self>) -> Result<()> {
        self.try_refresh().await?;
        let mut removed = self.router.retired();
        removed.retain(|server| self.is_removed(server));
        join_all(removed.iter().map(|server| self.end_server(server))).await;
        Ok(())
    }

    /// A server that was replaced finishes its calls in flight. One that was removed does not.
    async fn drain_and_stop(self: Arc<Self>, retired: Retired) {
        let _workspace = self.site.keep_alive();
        if self.is_removed(retired.server()) {
            self.end_server(retired.server()).await;
        }
        // Also after a removal, since a call that was waiting for the sandbox may yet start it.
        retired.drained().await;
        self.end_server(retired.server()).await;
    }

    fn is_removed(&self, server: &Server) -> bool {
        self.current().server(&server.definition().name).is_none()
    }

    async fn end_server(&self, server: &Server) {
        server.stop().await;
        let definition = server.definition();
        // The gateway identifies a server by its definition, which may have been added again.
        let is_back = self.current().usable().any(|present| *present.definition == *definition);
        if server.connector().is_relayed()
            && !is_back
            && let Some(awake) = self.lifecycle.sandbox.awake()
        {
            let request = ForgetServer { definition: self.for_gateway(definition), at_once: self.is_removed(server) };
            let request = Request::ForgetServer(request.into());
            // If this fails the sandbox has ended, and its servers with it.
            tokio::time::timeout(FORGET_TIMEOUT, awake.ask::<()>(&request)).await.ok();
        }
    }
}

/// The inputs that affect the MCP lists. Rotating a secret does not change them.
fn listed(server_set: &ServerSet) -> Vec<(&str, Option<&str>)> {
    let entries = server_set.entries.iter();
    entries.map(|entry| (entry.name().as_str(), entry.usable().map(|server| server.fingerprint.as_str()))).collect()
}
