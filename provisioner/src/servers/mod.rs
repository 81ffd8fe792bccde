//! A workspace's MCP servers: the host's router, and how it reaches each of them.

mod catalogues;
mod changes;
mod host_http;
#[cfg(target_os = "linux")]
mod host_process;
mod oauth;
#[cfg(any(test, not(target_os = "linux")))]
mod process_group;
mod refresh;
mod rights;
mod roster;
mod sandboxed;
mod scripts;
mod status;

use std::sync::{Arc, LazyLock};

use napbox_mcp_config::{Location, ServerConfig};
use napbox_shared::mcp::front::Parking;
use napbox_shared::mcp::router::{Router, RouterOptions};
use napbox_shared::mcp::upstream::http::{HttpClient, HttpConnector};
use napbox_shared::mcp::upstream::{Connector, StdioConnector};
use napbox_shared::mcp::{Client, Transport};
use napbox_shared::names::ServerName;
use parking_lot::Mutex;

pub use catalogues::LoadedCatalogues;
use catalogues::StoredCatalogues;
pub use changes::check_imported;
use host_http::HostHttp;
pub use oauth::Account;
use oauth::Bearer;
use refresh::Applied;
pub use rights::Rights;
pub use roster::Roster;
use sandboxed::Sandboxed;
pub use status::ServerReport;

use crate::Workspace;
use crate::mcp::own_tool_names;

/// The names of napbox's own tools, switched on or not, so that a toolset renames no server's tool.
static RESERVED_TOOLS: LazyLock<Vec<&str>> = LazyLock::new(|| own_tool_names().collect());

/// Made when a workspace is first asked about its servers. It starts none of them.
pub struct Servers {
    pub router: Router,
    pub parking: Parking,
    applied: Mutex<Applied>,
    /// The kind of client that was last answered. Scripts share its server processes.
    last_client: Mutex<Option<Client>>,
}

impl Servers {
    pub fn new(workspace: &Workspace) -> Self {
        let config = workspace.provisioner().config();
        let router = Router::new(RouterOptions {
            max_name_length: config.workspace.max_tool_name_length,
            discovery_timeout: config.workspace.discovery_timeout,
            reserved_tools: &RESERVED_TOOLS,
        });
        let (parking, applied, last_client) = Default::default();
        let servers = Self { router, parking, applied, last_client };
        // A failure shows as each server's reason, and the next request tries again.
        servers.refresh(workspace).ok();
        servers
    }

    pub fn note_client(&self, client: &Client) {
        *self.last_client.lock() = Some(client.clone());
    }
}

fn connector(workspace: &Workspace, server: &ServerConfig, differs_from_config: bool) -> Box<dyn Connector> {
    let (definition, config) = (&server.definition, workspace.provisioner().config());
    #[cfg(target_os = "linux")]
    let launcher = || Arc::new(host_process::HostProcesses { state_dir: config.state_dir.clone() });
    #[cfg(not(target_os = "linux"))]
    let launcher = || Arc::new(process_group::ProcessGroups);
    match (server.location, &definition.transport) {
        (Location::Sandbox, _) => Box::new(Sandboxed::new(workspace, definition, differs_from_config)),
        (Location::Host, Transport::Stdio(launch)) => Box::new(StdioConnector::new(launch.clone(), launcher())),
        (Location::Host, Transport::Http { endpoint, .. }) => {
            let client: Arc<dyn HttpClient> = match Account::of(server, config) {
                Ok(account) => Arc::new(Bearer(account.into())),
                Err(_) => Arc::new(HostHttp),
            };
            Box::new(HttpConnector::new(definition, endpoint, client, launcher()))
        }
    }
}

impl Workspace {
    /// Its servers, usable or not, as of the last [refresh](Self::refresh_servers).
    pub(crate) fn roster(&self) -> Arc<Roster> {
        self.servers().applied.lock().roster.clone()
    }

    /// Asks a server for its catalogue now, and keeps that for any client that has none of its own yet.
    pub(crate) async fn discover_server(&self, name: &ServerName) -> anyhow::Result<()> {
        let stored = StoredCatalogues::new(self, &self.roster(), name);
        stored.save_for_any_client(&*self.servers().router.discover(name, &Client::bare()).await?)
    }
}
