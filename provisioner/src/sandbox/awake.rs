//! The handle on a running sandbox.

use anyhow::Result;
use napbox_shared::link::{Channel, Incoming, Link, LinkError};
use napbox_shared::protocol::{Reply, Request};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

/// One sandbox, from its start to its end. After that every operation fails with [`LinkError::Closed`].
pub struct Awake {
    sandbox_id: String,
    pub(super) link: Link,
    incoming: Mutex<Option<Incoming>>,
}

impl Awake {
    pub(super) fn new(sandbox_id: String, (link, incoming): (Link, Incoming)) -> Self {
        Self { sandbox_id, link, incoming: Mutex::new(Some(incoming)) }
    }

    /// Differs for each start.
    pub fn sandbox_id(&self) -> &str {
        &self.sandbox_id
    }

    /// Whether this sandbox was put to sleep or lost.
    pub fn is_gone(&self) -> bool {
        self.link.is_closed()
    }

    /// The channels that the gateway opens, for the first who asks.
    pub fn take_incoming(&self) -> Option<Incoming> {
        self.incoming.lock().take()
    }

    /// Begins an operation that has more to say than one reply. Dropping the channel cancels it.
    pub async fn open(&self, request: &Request) -> Result<Channel, LinkError> {
        self.link.open(request).await
    }

    /// Carries out an operation that has one reply.
    pub async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        Ok(self.open(request).await?.receive::<Reply<T>>().await??)
    }
}
