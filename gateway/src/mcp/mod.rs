//! MCP servers: for the host over the link, for scripts in the sandbox, and for a client of the gateway alone.

mod launcher;
mod plain_http;
pub mod script;
mod script_service;
pub mod standalone;

use std::sync::Arc;
use std::time::Duration;

use napbox_shared::link::Channel;
use napbox_shared::mcp::router::{NewServer, Router};
use napbox_shared::mcp::upstream::http::HttpConnector;
use napbox_shared::mcp::upstream::{Connector, Server, StdioConnector};
use napbox_shared::mcp::{ServerDefinition, Transport, relay};
use napbox_shared::protocol::{ForgetServer, Settings, UseServer};

use launcher::Supervised;
use plain_http::PlainHttp;
pub use script_service::offer_tools;

/// How long servers have to exit when the gateway ends. The host waits only a little longer for the gateway.
const EXIT_GRACE: Duration = Duration::from_millis(300);

/// The servers that the host has asked for.
pub struct Servers {
    router: Router,
    launcher: Arc<Supervised>,
}

impl Servers {
    pub fn new(settings: &Settings) -> Self {
        let launcher = Arc::new(Supervised { settings: settings.clone(), keeper: Vec::new() });
        Self { router: Router::default(), launcher }
    }

    /// Lets the host use a server until it drops `channel`.
    pub async fn relay(&self, UseServer { definition, client }: UseServer, channel: Channel) {
        relay::serve(channel, &self.server(definition), self.router.audiences(), &client).await;
    }

    pub async fn forget(&self, ForgetServer { definition, at_once }: ForgetServer) {
        if let Some(server) = self.router.remove(&definition).filter(|_| at_once) {
            server.stop().await;
        }
    }

    /// Closes the servers' input, which tells them to save their state and exit.
    pub async fn stop(&self) {
        tokio::time::timeout(EXIT_GRACE, self.router.stop()).await.ok();
    }

    fn server(&self, definition: ServerDefinition) -> Arc<Server> {
        let known = self.router.server(&definition.name);
        known.filter(|known| *known.definition() == definition).unwrap_or_else(|| {
            let connector = connector(&definition, &self.launcher);
            self.router.insert(NewServer { definition: definition.into(), connector, deferred: false, store: None })
        })
    }
}

fn connector(definition: &ServerDefinition, launcher: &Arc<Supervised>) -> Box<dyn Connector> {
    match &definition.transport {
        Transport::Stdio(launch) => Box::new(StdioConnector::new(launch.clone(), launcher.clone())),
        Transport::Http { endpoint, .. } => {
            Box::new(HttpConnector::new(definition, endpoint, Arc::new(PlainHttp), launcher.clone()))
        }
    }
}
