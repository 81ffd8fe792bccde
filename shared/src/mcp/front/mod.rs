//! The side of the router that faces clients, of either era.

mod exchange;
mod following;
mod later;
mod lifecycle;
mod listen;
mod outlet;
mod parking;
mod request;
mod running;
mod session;
mod shape;
mod stdio;

use async_trait::async_trait;
use serde_json::{Value, json};

pub use lifecycle::lacks_metadata;
pub use outlet::Outlet;
pub use parking::Parking;
pub use request::Request;
pub use running::{Running, RunningRequests};
pub use session::Session;
pub use shape::{append_text, for_era};
pub use stdio::serve_stdio;

use super::router::Router;
use super::upstream::Subscription;
use super::{Call, CallError, Client, Outcome};

/// What the front serves: a router, and whatever the program adds to it.
#[async_trait]
pub trait Handler: Send + Sync {
    fn router(&self) -> &Router;

    /// Where calls wait for a modern client's input. It outlives any connection.
    fn parking(&self) -> &Parking;

    /// Brings the router up to date, so that a listener hears of the next change.
    async fn refresh(&self) {}

    async fn welcome(&self, client: &Client) -> Welcome;

    /// Answers any request that is not about the connection itself.
    async fn answer(&self, call: Call) -> Outcome {
        self.router().answer(call).await
    }

    async fn subscribe(&self, client: &Client, uri: &str) -> Result<Subscription, CallError> {
        self.router().subscribe(client, uri).await
    }
}

/// The answer to `initialize` and to `server/discover`.
pub struct Welcome {
    pub name: &'static str,
    /// For the model; may be empty.
    pub instructions: String,
    pub capabilities: Value,
}

/// The capabilities of a router, which relays each of these whether or not its servers use it.
pub fn relayed_capabilities() -> Value {
    json!({
        "tools": { "listChanged": true },
        "prompts": { "listChanged": true },
        "resources": { "listChanged": true, "subscribe": true },
        "completions": {},
        "logging": {},
    })
}
