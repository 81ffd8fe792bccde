//! The status of each server. Reading it starts nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use napbox_base::Error;
use napbox_mcp_config::{Location, ServerEntry};
use napbox_shared::mcp::upstream::{Ending, ServerState};
use napbox_store::ServerFailure;
use schemars::JsonSchema;
use serde::Serialize;

use super::failures::failure_of;
use super::{Account, Servers};

/// One of a workspace's MCP servers. It holds nothing of the server's definition, where secrets may lie.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ServerReport {
    /// Its name.
    pub name: String,
    /// `sandbox` or `host`; none if it is disabled.
    pub location: Option<&'static str>,
    /// `idle`, `starting`, `running`, `failed`, `needs login` or `disabled`.
    pub state: &'static str,
    /// How many tools it has, once that is known.
    pub tools: Option<usize>,
    /// Why it failed or is disabled.
    pub error: Option<String>,
}

impl Servers {
    pub async fn list(self: &Arc<Self>) -> Result<Vec<ServerReport>, Error> {
        self.try_refresh().await?;
        Ok(self.reports().await)
    }

    /// Like [`list`](Self::list), but falls back to the last known servers if the settings cannot be read.
    pub async fn reports(self: &Arc<Self>) -> Vec<ServerReport> {
        let server_set = self.refresh().await;
        let failures = if server_set.entries.is_empty() { BTreeMap::new() } else { self.known_failures().await };
        let reports = server_set.entries.iter().map(|entry| self.report(entry, &failures));
        join_all(reports).await.into_iter().flatten().collect()
    }

    async fn report(&self, entry: &ServerEntry, failures: &BTreeMap<String, ServerFailure>) -> Option<ServerReport> {
        match entry {
            ServerEntry::Disabled { name, reason } => {
                let error = Some(reason.clone());
                Some(ServerReport { name: name.to_string(), location: None, state: "disabled", tools: None, error })
            }
            ServerEntry::Usable(server) => {
                let name = &server.definition.name;
                let status = self.router.status(name).await?;
                let missing_login = || Account::of(server, &self.site.config()).ok()?.missing_login();
                let (state, error) = match status.state {
                    ServerState::Idle | ServerState::Failed(Ending { needs_login: true, .. }) => {
                        match (missing_login(), failure_of(failures, server)) {
                            (Some(advice), _) => ("needs login", Some(advice)),
                            (None, Some(error)) => ("failed", Some(error.into())),
                            (None, None) => ("idle", None),
                        }
                    }
                    ServerState::Starting => ("starting", None),
                    ServerState::Running => ("running", None),
                    ServerState::Failed(ending) => ("failed", Some(ending.to_string())),
                };
                let location = Some(if server.location == Location::Host { "host" } else { "sandbox" });
                Some(ServerReport { name: name.to_string(), location, state, tools: status.tools, error })
            }
        }
    }
}
