//! The result of reading a file: each server's definition, or why it is disabled.

use std::collections::{BTreeMap, BTreeSet};

use napbox_shared::ServerName;
use napbox_shared::mcp::{ServerDefinition, Transport};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::endpoint::check_endpoint;
use crate::secrets::{DELIMITER, edit_texts, look_up};
use crate::{HostUse, Location, OAuthClient, Placeholder};

/// Every character that is special in some part of a URL.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Default)]
pub struct Servers {
    /// In the file's order, each name once.
    pub entries: Vec<ServerEntry>,
    /// What the entries use of the host, including entries disabled by a missing variable.
    pub host_use: Vec<(ServerName, HostUse)>,
}

#[derive(Clone, PartialEq)]
pub enum ServerEntry {
    Usable(Box<ServerConfig>),
    /// Other entries of the file still work.
    Disabled {
        name: ServerName,
        /// The file, the cause and the fix.
        reason: String,
    },
}

impl ServerEntry {
    pub fn name(&self) -> &ServerName {
        match self {
            Self::Usable(server) => &server.definition.name,
            Self::Disabled { name, .. } => name,
        }
    }

    pub fn usable(&self) -> Option<&ServerConfig> {
        match self {
            Self::Usable(server) => Some(server),
            Self::Disabled { .. } => None,
        }
    }

    /// This entry with a workspace's secrets filled in. It is disabled if one that it needs is missing.
    pub fn with_secrets(&self, secrets: &BTreeMap<String, String>) -> Self {
        match self {
            Self::Usable(server) if !server.secret_names.is_empty() => match fill_in(server, secrets) {
                Ok(definition) => {
                    Self::Usable(ServerConfig { definition: definition.into(), ..*server.clone() }.into())
                }
                Err(reason) => Self::Disabled { name: self.name().clone(), reason },
            },
            _ => self.clone(),
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct ServerConfig {
    pub definition: std::sync::Arc<ServerDefinition>,
    /// Where it runs, or is dialled from.
    pub location: Location,
    pub discovery: Discovery,
    /// A digest of what decides its catalogue, without secrets, so that rotating a key does not change it.
    pub fingerprint: String,
    /// The secrets that it refers to. With any, it works only after [`ServerEntry::with_secrets`].
    pub secret_names: BTreeSet<String>,
    /// What its definition holds in place of secrets.
    pub placeholders: Vec<Placeholder>,
    /// For a URL whose authorization server does not register clients by itself.
    pub oauth: OAuthClient,
}

/// When a server's catalogue is first asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discovery {
    /// At the first list request, waking the sandbox if need be.
    Once,
    /// Never in order to list.
    Deferred,
}

fn fill_in(server: &ServerConfig, secrets: &BTreeMap<String, String>) -> Result<ServerDefinition, String> {
    let mut definition = ServerDefinition::clone(&server.definition);
    for name in &server.secret_names {
        let value = look_up(secrets, name)?;
        // The definition goes into the sandbox.
        if server.placeholders.is_empty() {
            definition.secrets.insert(name.clone(), value.into());
        }
    }
    edit_texts(&mut definition.transport, |text, is_url| {
        let mut filled = String::new();
        for (index, piece) in text.split(DELIMITER).enumerate() {
            match secrets.get(piece).filter(|_| index % 2 == 1) {
                // Only a secret at the start of a URL is inserted unescaped.
                Some(value) if is_url && !filled.is_empty() => filled.extend(utf8_percent_encode(value, ESCAPED)),
                Some(value) => filled += value,
                None => filled += piece,
            }
        }
        *text = filled;
    });
    if let Transport::Http { endpoint, .. } = &definition.transport {
        let names = Vec::from_iter(server.secret_names.iter().cloned()).join(", ");
        check_endpoint(endpoint).map_err(|fault| match server.placeholders.is_empty() {
            true => format!("with the secrets filled in ({names}), it {fault}"),
            false => format!("with placeholders for {names}, it {fault}; for the values, set `reveal_secrets = true`"),
        })?;
    }
    Ok(definition)
}
