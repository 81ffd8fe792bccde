//! Decides which workspaces may use what a server has listed in one of them.
//!
//! An agent, an upload or another server can replace a server in its sandbox, and must not write other workspaces'
//! tool descriptions. So a catalogue goes to all only from a sandbox that nothing has touched, and to *alike*
//! workspaces, which an app gave the same servers and variables, only from one that nothing else has.

use napbox_config::Config;
use napbox_mcp_config::{Location, ServerConfig};
use napbox_shared::sha256_hex;
use serde_json::{Value, json};

use crate::server_set::likeness;
use crate::{ServerSet, Site};

#[derive(Default)]
pub struct Sharing {
    /// The server is as configured, and so is all that it sees.
    pub gives_to_all: bool,
    /// Nothing but what alike workspaces have too can have affected the server.
    pub is_untouched: bool,
    /// Names the workspaces of which one can discover for the rest.
    pub group: Option<String>,
    /// Names this server in alike workspaces.
    alike: Option<String>,
}

impl Sharing {
    /// `current` is the workspace's server set now, which `server` may have left.
    pub async fn of(site: &Site, server: &ServerConfig, differs_from_config: bool, current: &ServerSet) -> Self {
        let is_on_host = server.location == Location::Host;
        let lends_tools = !is_on_host && server.definition.launch().is_some();
        let config = site.config();
        let Some(server) = current.operators(&server.definition).filter(|it| !is_personal(&config, it) || lends_tools)
        else {
            return Self::default();
        };
        let (additions, touched_by) = match is_on_host {
            true => (differs_from_config.then(|| likeness::of_server(server)), None),
            // A store that cannot be read keeps no server from being listed.
            false => (current.additions.clone(), site.store().touched_by().await.unwrap_or(Some(String::new()))),
        };
        let alike = additions.as_ref().filter(|_| server.definition.secrets.is_empty()).map(|additions| {
            json!([additions, likeness::of_server(server), surroundings(&config, server)]).to_string()
        });
        Self {
            gives_to_all: !differs_from_config && touched_by.is_none(),
            is_untouched: touched_by.is_none() || touched_by == additions,
            group: match additions {
                Some(additions) => alike.is_some().then_some(additions),
                None => (!is_on_host).then(String::new),
            },
            alike,
        }
    }

    /// Under which alike workspaces keep the catalogue with this `label`.
    pub fn digest_for(&self, label: &str) -> Option<String> {
        self.alike.as_ref().map(|alike| sha256_hex(format!("{alike}{label}")))
    }
}

/// Whether it can use a workspace's own secret: one that its entry names or, in the sandbox, a credential.
pub fn is_personal(config: &Config, server: &ServerConfig) -> bool {
    !server.secret_names.is_empty()
        || server.location == Location::Sandbox
            && config.sandbox.credentials.iter().any(|it| it.placeholder.secret.value(&Default::default()).is_err())
}

/// What of the configuration decides the files and variables that a server sees.
pub fn surroundings(Config { sandbox, setup, .. }: &Config, server: &ServerConfig) -> Value {
    if server.location == Location::Host {
        return Value::Null;
    }
    let sources = sandbox.mounts.iter().map(|mount| &mount.source);
    let paths = sandbox.project.iter().chain(sources).chain(&sandbox.read_only).chain(&sandbox.writable);
    json!([
        paths.map(|path| path.display().to_string()).collect::<Vec<_>>(),
        sandbox.env.keys().collect::<Vec<_>>(),
        setup.digest(),
    ])
}
