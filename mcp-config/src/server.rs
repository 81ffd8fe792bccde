//! What reading gives: each server's definition, or why it is disabled.

use std::collections::BTreeSet;

use napbox_shared::mcp::ServerDefinition;
use napbox_shared::names::ServerName;

use crate::HostUse;

/// What a file defines.
#[derive(Default)]
pub struct Servers {
    /// In the file's order, each name once.
    pub entries: Vec<ServerEntry>,
    /// What the entries ask of the host. One that is disabled for want of a variable is among them.
    pub host_use: Vec<(ServerName, HostUse)>,
}

/// One entry of a file.
#[derive(Clone, PartialEq)]
pub enum ServerEntry {
    /// It can be used.
    Usable(Box<ServerConfig>),
    /// It cannot, and its neighbours are not affected.
    Disabled {
        /// The entry's name.
        name: ServerName,
        /// The file, the cause and the fix.
        reason: String,
    },
}

impl ServerEntry {
    /// The operator's label for it.
    pub fn name(&self) -> &ServerName {
        match self {
            Self::Usable(server) => &server.definition.name,
            Self::Disabled { name, .. } => name,
        }
    }

    /// Its server, unless it is disabled.
    pub fn usable(&self) -> Option<&ServerConfig> {
        match self {
            Self::Usable(server) => Some(server),
            Self::Disabled { .. } => None,
        }
    }
}

/// A server, and how napbox is to treat it.
#[derive(Clone, PartialEq)]
pub struct ServerConfig {
    /// How to reach it.
    pub definition: std::sync::Arc<ServerDefinition>,
    /// Where it runs, or is dialled from.
    pub location: Location,
    /// When its catalogue is first asked for.
    pub discovery: Discovery,
    /// A digest of what decides its catalogue, without secrets, so that rotating a key does not change it.
    pub fingerprint: String,
    /// The secrets that it refers to. With any, it works only after [`ServerEntry::with_secrets`].
    pub secret_names: BTreeSet<String>,
    /// For a URL whose authorization server does not register clients by itself.
    pub oauth: OAuthClient,
}

/// Where a server runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// In the sandbox, on the same files as the shell.
    Sandbox,
    /// On the host, where calling it wakes nothing.
    Host,
}

/// When a server's catalogue is first asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discovery {
    /// At the first list request, waking the sandbox if need be.
    Once,
    /// Never in order to list.
    Deferred,
}

/// An OAuth client that the operator registered.
#[derive(Clone, Default, PartialEq)]
pub struct OAuthClient {
    /// Its id.
    pub client_id: Option<String>,
    /// Its secret, if it has one.
    pub client_secret: Option<String>,
    /// The authorization server that it is registered with.
    pub issuer: Option<String>,
    /// The scopes to ask for.
    pub scopes: Vec<String>,
    /// The loopback port of its registered redirect address.
    pub callback_port: Option<u16>,
}
