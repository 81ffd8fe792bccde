//! What a sandbox may reach and which keys go where. The proxy asks anew for each connection and request.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use napbox_config::access::Access;
use napbox_config::{AllowList, Credential, Destination};

use crate::sandbox::IsApproved;

#[async_trait]
pub trait Policy: Send + Sync {
    async fn rules(&self) -> Arc<Rules>;

    /// Whether it can ask the operator, so that a sandbox which may reach nothing yet has a use for a proxy.
    fn can_ask(&self) -> bool {
        false
    }

    /// Makes a request of what was refused.
    async fn ask(&self, access: Access) -> Advice {
        Advice { text: Advice::for_the_file(&access).unwrap_or_default(), is_approved: None }
    }
}

/// What the model can do about a refusal.
pub struct Advice {
    pub text: String,
    pub is_approved: Option<IsApproved>,
}

impl Advice {
    pub fn for_the_file(access: &Access) -> Option<String> {
        let Access::Host { destination: host } = access else { return None };
        Some(format!("The user can add \"{host}\" to `allow_hosts`, or pass `--allow-host {host}`"))
    }
}

#[derive(Default)]
pub struct Rules {
    /// Includes the hosts of the keys.
    pub allowed: AllowList,
    pub keys: Vec<Key>,
}

/// A secret, and the placeholder that the sandbox holds for it.
pub struct Key {
    pub name: String,
    pub placeholder: String,
    /// The error says why it has none.
    pub value: Result<String, String>,
    pub hosts: AllowList,
    /// The name and the fingerprint of the MCP server whose definition has it. `None` for a credential.
    pub server: Option<(String, String)>,
}

impl Rules {
    pub(super) fn keys_for<'a>(&'a self, to: &'a Destination) -> impl Iterator<Item = &'a Key> {
        self.keys.iter().filter(|key| key.hosts.allows(to))
    }
}

impl Key {
    /// `secrets` are the workspace's.
    pub fn of(Credential { placeholder, fault, hosts }: &Credential, secrets: &BTreeMap<String, String>) -> Self {
        let value = fault.clone().map_or_else(|| placeholder.secret.value(secrets), Err);
        let (name, placeholder) = (placeholder.name.clone(), placeholder.text.clone());
        Self { name, placeholder, value, hosts: hosts.clone(), server: None }
    }

    /// Its name, with its server's.
    pub(super) fn label(&self) -> String {
        self.server.as_ref().map_or(self.name.clone(), |(server, _)| format!("{server}'s {}", self.name))
    }
}

/// Rules that never change.
#[async_trait]
impl Policy for Arc<Rules> {
    async fn rules(&self) -> Arc<Rules> {
        self.clone()
    }
}
