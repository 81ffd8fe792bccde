//! Broadcasts a server's messages that belong to no call to the clients concerned.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::Introduction;
use crate::ServerName;
use crate::mcp::{Audience, Client, RawObject, RpcError};

/// The clients that listen to a router. Dropping a client unregisters it.
#[derive(Default)]
pub struct Audiences(Mutex<Vec<Registration>>);

struct Registration {
    client: Client,
    only_server: Option<ServerName>,
    audience: Weak<dyn Audience>,
}

impl Audiences {
    /// Registers `audience` for the messages of every server, or of only one.
    pub fn join(&self, client: &Client, only_server: Option<&ServerName>, audience: Weak<dyn Audience>) {
        let mut registrations = self.0.lock();
        registrations.retain(|entry| entry.audience.strong_count() > 0);
        registrations.push(Registration { client: client.clone(), only_server: only_server.cloned(), audience });
    }

    /// Tells the clients that hear every server that the list of `feature`, such as `tools`, has changed.
    pub async fn announce_new_list(&self, feature: &str) {
        let method = format!("notifications/{feature}/list_changed");
        for audience in self.select(|entry| entry.only_server.is_none()) {
            audience.notify(&method, RawObject::default()).await;
        }
    }

    fn select(&self, concerned: impl Fn(&Registration) -> bool) -> Vec<Arc<dyn Audience>> {
        let registrations = self.0.lock();
        registrations.iter().filter(|entry| concerned(entry)).filter_map(|entry| entry.audience.upgrade()).collect()
    }
}

/// Receives one connection's messages that belong to no call.
pub(super) struct Broadcast {
    audiences: Arc<Audiences>,
    server: ServerName,
    client: Client,
    pub introduction: std::sync::OnceLock<Introduction>,
    list_changes: Mutex<HashMap<&'static str, u64>>,
}

impl Broadcast {
    pub fn new(audiences: Arc<Audiences>, server: ServerName, client: Client) -> Self {
        Self { audiences, server, client, introduction: Default::default(), list_changes: Mutex::default() }
    }

    /// Whether `client` can share this connection.
    pub fn serves(&self, client: &Client) -> bool {
        let Some(Introduction { modern, only_era, .. }) = self.introduction.get() else {
            return self.client == *client;
        };
        // A modern server gets the revision and capabilities with each request; any other got them once, in the handshake.
        let same_handshake = || {
            self.client.handshake_version() == client.handshake_version()
                && self.client.capabilities_in(false) == client.capabilities_in(false)
        };
        (*only_era || *modern == client.is_modern()) && (*modern || same_handshake())
    }

    /// How often the server has said that its list of `feature` changed.
    pub fn list_changes(&self, feature: &str) -> u64 {
        self.list_changes.lock().get(feature).copied().unwrap_or_default()
    }

    fn newest_to_ask(&self) -> Option<Arc<dyn Audience>> {
        self.recipients().into_iter().rfind(|audience| audience.takes_questions())
    }

    fn recipients(&self) -> Vec<Arc<dyn Audience>> {
        self.audiences.select(|entry| {
            entry.only_server.as_ref().is_none_or(|server| *server == self.server) && self.serves(&entry.client)
        })
    }
}

#[async_trait]
impl Audience for Broadcast {
    async fn notify(&self, method: &str, params: RawObject) {
        let changed = method.strip_prefix("notifications/").and_then(|rest| rest.strip_suffix("/list_changed"));
        if let Some(feature) = ["tools", "prompts", "resources"].into_iter().find(|known| Some(*known) == changed) {
            *self.list_changes.lock().entry(feature).or_default() += 1;
        }
        for audience in self.recipients() {
            audience.notify(method, params.clone()).await;
        }
    }

    async fn ask(&self, method: &str, params: RawObject) -> Result<RawObject, RpcError> {
        self.newest_to_ask().ok_or_else(|| RpcError::nobody_to_ask(method))?.ask(method, params).await
    }

    fn beyond_the_call(self: Arc<Self>) -> Option<Arc<dyn Audience>> {
        self.newest_to_ask()?.beyond_the_call()
    }
}
