//! How each server is doing. Looking starts nothing.

use napbox_mcp_config::{Location, ServerEntry};
use napbox_shared::mcp::upstream::{Ending, ServerState};
use napbox_shared::names::ServerName;
use serde::Serialize;

use super::Account;
use crate::Workspace;

/// One entry of `workspace_status.servers` and of `napbox mcp list --json`.
#[derive(Serialize)]
pub struct ServerReport {
    pub name: ServerName,
    /// `None` for an entry that could not be read.
    pub location: Option<&'static str>,
    pub state: &'static str,
    /// `None` until its catalogue is known.
    pub tools: Option<usize>,
    pub error: Option<String>,
}

impl Workspace {
    pub(crate) fn server_reports(&self) -> Vec<ServerReport> {
        let report = |entry: &ServerEntry| match entry {
            ServerEntry::Disabled { name, reason } => {
                let error = Some(reason.clone());
                Some(ServerReport { name: name.clone(), location: None, state: "disabled", tools: None, error })
            }
            ServerEntry::Usable(server) => {
                let name = server.definition.name.clone();
                let status = self.servers().router.status(&name)?;
                let missing_login = || Account::of(server, self.provisioner().config()).ok()?.missing_login();
                let (state, error) = match status.state {
                    ServerState::Idle | ServerState::Failed(Ending { needs_login: true, .. }) => {
                        missing_login().map_or(("idle", None), |advice| ("needs login", Some(advice)))
                    }
                    ServerState::Starting => ("starting", None),
                    ServerState::Running => ("running", None),
                    ServerState::Failed(ending) => ("failed", Some(ending.to_string())),
                };
                let location = Some(if server.location == Location::Host { "host" } else { "sandbox" });
                Some(ServerReport { name, location, state, tools: status.tools, error })
            }
        };
        self.server_entries().iter().filter_map(report).collect()
    }
}
