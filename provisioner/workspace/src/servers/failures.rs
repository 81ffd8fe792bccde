//! Keeps a server's failure, across sleep and restarts, until the server works or is defined differently.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use napbox_base::{now_ms, shorten};
use napbox_mcp_config::ServerConfig;
use napbox_shared::mcp::upstream::ServerState;
use napbox_shared::task;
use napbox_store::ServerFailure;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Servers;
use crate::masking::{Masker, Secrets};

const MAX_ERROR_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Failures {
    /// What the store is yet to learn, by name; `None` for a server that works. It waits here while the workspace has
    /// no record, since a conversation that only talks must leave none.
    unstored: Mutex<BTreeMap<String, Option<ServerFailure>>>,
    storing: tokio::sync::Mutex<()>,
    pub(super) changed: Notify,
}

impl Servers {
    /// Returns once the [reports](Self::reports) may have changed. It serves one caller at a time.
    pub async fn changed(&self) {
        self.failures.changed.notified().await;
    }

    /// The names of the servers whose last start or run failed, in any process.
    pub async fn failed(self: &Arc<Self>) -> Vec<String> {
        let (server_set, failures) = (self.refresh().await, self.known_failures().await);
        let failed = server_set.usable().filter(|server| failure_of(&failures, server).is_some());
        failed.map(|server| server.definition.name.to_string()).collect()
    }

    pub(super) async fn known_failures(&self) -> BTreeMap<String, ServerFailure> {
        // In this order, since an entry leaves memory once it is stored.
        let unstored = self.failures.unstored.lock().clone();
        let mut failures = self.site.store().server_failures().await.unwrap_or_default();
        failures.retain(|name, _| !unstored.contains_key(name));
        failures.extend(unstored.into_iter().filter_map(|(name, failure)| Some((name, failure?))));
        failures
    }

    pub(super) fn observe(self: &Arc<Self>, config: &ServerConfig) {
        let Some(server) = self.router.server(&config.definition.name) else { return };
        let (servers, definition, fingerprint) =
            (Arc::downgrade(self), config.definition.clone(), config.fingerprint.clone());
        server.observe(move |state| {
            let Some(servers) = servers.upgrade() else { return };
            servers.failures.changed.notify_one();
            // One that was replaced may still be finishing its calls.
            let is_present = servers.current().server(&definition.name).is_some_and(|it| it.fingerprint == fingerprint);
            let failure = match state {
                _ if !is_present || servers.site.host.pool.is_closed() => return,
                ServerState::Running => None,
                ServerState::Failed(ending) if !ending.needs_login => {
                    let (error, fingerprint) = (definition.conceal(ending), fingerprint.clone());
                    Some(ServerFailure { fingerprint, error, failed_ms: now_ms() })
                }
                _ => return,
            };
            servers.failures.unstored.lock().insert(definition.name.to_string(), failure);
            servers.store_failures_soon();
        });
    }

    pub(super) fn store_failures_soon(self: &Arc<Self>) {
        if !self.failures.unstored.lock().is_empty() {
            let servers = self.clone();
            task::spawn(async move { servers.store_failures().await });
        }
    }

    /// For a server that was removed, so that adding it again starts afresh.
    pub(super) async fn forget_failure(&self, name: String) {
        self.failures.unstored.lock().insert(name, None);
        self.store_failures().await;
    }

    pub(crate) async fn store_failures(&self) {
        if self.failures.unstored.lock().is_empty() {
            return;
        }
        if let Err(error) = Box::pin(self.try_to_store_failures()).await {
            self.failures.unstored.lock().clear();
            tracing::warn!("cannot record how the servers of `{}` fared: {error:#}", self.site.id());
        }
    }

    async fn try_to_store_failures(&self) -> Result<()> {
        let _in_order = self.failures.storing.lock().await;
        let store = self.site.store();
        if store.record().await?.is_none() {
            self.failures.unstored.lock().retain(|_, failure| failure.is_some());
            return Ok(());
        }
        let unstored = self.failures.unstored.lock().clone();
        for (name, outcome) in unstored {
            let mut failure = outcome.clone();
            if let Some(ServerFailure { error, .. }) = &mut failure {
                let secrets = Secrets::of(&self.site, Some(self.current())).await.context("cannot read its secrets")?;
                *error = shorten(&Masker::new(&secrets).lines(error), MAX_ERROR_BYTES).into();
            }
            if failure.is_some() || store.server_failures().await?.contains_key(&name) {
                store.record_server_failure(name.clone(), failure).await?;
            }
            self.failures.unstored.lock().retain(|other, newest| *other != name || *newest != outcome);
        }
        Ok(())
    }
}

pub fn failure_of<'a>(failures: &'a BTreeMap<String, ServerFailure>, server: &ServerConfig) -> Option<&'a str> {
    let failure = failures.get(server.definition.name.as_str())?;
    (failure.fingerprint == server.fingerprint).then_some(&failure.error)
}
