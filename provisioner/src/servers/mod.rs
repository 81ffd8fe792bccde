//! A workspace's MCP servers: the host's router, and how it reaches each of them.

mod catalogues;
mod host_http;
mod host_process;
mod oauth;
mod sandboxed;
mod scripts;
mod status;

use std::sync::{Arc, LazyLock};

use napbox_mcp_config::{Discovery, Location, ServerConfig, ServerEntry};
use napbox_shared::mcp::front::Parking;
use napbox_shared::mcp::router::{Router, RouterOptions};
use napbox_shared::mcp::upstream::http::{HttpClient, HttpConnector};
use napbox_shared::mcp::upstream::{Connector, StdioConnector};
use napbox_shared::mcp::{Client, Transport};
use napbox_shared::names::ServerName;
use parking_lot::Mutex;

pub use catalogues::LoadedCatalogues;
use catalogues::StoredCatalogues;
use host_http::HostHttp;
use host_process::HostProcesses;
pub use oauth::Account;
use oauth::Bearer;
use sandboxed::Sandboxed;
pub use status::ServerReport;

use crate::Workspace;
use crate::mcp::SERVER_TOOLS;
use crate::tools;

/// The names of napbox's own tools, switched on or not, so that a toolset renames no server's tool.
static RESERVED_TOOLS: LazyLock<Vec<&str>> = LazyLock::new(|| tools::names().chain(SERVER_TOOLS).collect());

/// Made when a workspace is first asked about its servers. It starts none of them.
pub struct Servers {
    pub router: Router,
    pub parking: Parking,
    catalogues: Arc<StoredCatalogues>,
    /// The kind of client that was last answered. Scripts share its server processes.
    last_client: Mutex<Option<Client>>,
}

impl Servers {
    pub fn new(workspace: &Workspace) -> Self {
        let config = workspace.provisioner().config();
        let catalogues = Arc::new(StoredCatalogues::new(workspace));
        let router = Router::new(RouterOptions {
            max_name_length: config.workspace.max_tool_name_length,
            discovery_timeout: config.workspace.discovery_timeout,
            reserved_tools: &RESERVED_TOOLS,
            store: Some(catalogues.clone()),
        });
        for server in workspace.usable_servers() {
            let is_deferred = server.discovery == Discovery::Deferred;
            router.insert(server.definition.clone(), connector(workspace, server), is_deferred);
        }
        Self { router, parking: Parking::default(), catalogues, last_client: Mutex::default() }
    }

    pub fn note_client(&self, client: &Client) {
        *self.last_client.lock() = Some(client.clone());
    }
}

fn connector(workspace: &Workspace, server: &ServerConfig) -> Box<dyn Connector> {
    let (definition, config) = (&server.definition, workspace.provisioner().config());
    let launcher = || Arc::new(HostProcesses { state_dir: config.state_dir.clone() });
    match (server.location, &definition.transport) {
        (Location::Sandbox, _) => Box::new(Sandboxed::new(workspace, definition)),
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
    /// Every server that is configured for this workspace, usable or not.
    pub(crate) fn server_entries(&self) -> &[ServerEntry] {
        &self.provisioner().config().servers
    }

    fn usable_servers(&self) -> impl Iterator<Item = &ServerConfig> {
        self.server_entries().iter().filter_map(|entry| match entry {
            ServerEntry::Usable(server) => Some(server.as_ref()),
            ServerEntry::Disabled { .. } => None,
        })
    }

    fn server_config(&self, name: &ServerName) -> Option<&ServerConfig> {
        self.usable_servers().find(|server| server.definition.name == *name)
    }

    /// Asks a server for its catalogue now, and keeps that for any client that has none of its own yet.
    pub(crate) async fn discover_server(&self, name: &ServerName) -> anyhow::Result<()> {
        let servers = self.servers();
        let catalogue = servers.router.discover(name, &Client::bare()).await?;
        servers.catalogues.save_for_any_client(name, &catalogue)
    }
}
