//! Backends: each makes a sandbox from a [`Spec`], starts the gateway in it and returns one byte stream.
//!
//! Everything else goes over that stream, so a backend knows no workspace, skill or tool.

mod bubblewrap;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use async_trait::async_trait;
use napbox_shared::link::ByteStream;
use napbox_shared::protocol::Settings;

pub use bubblewrap::Bubblewrap;

/// The static gateway that this program carries.
pub static EMBEDDED_GATEWAY: &[u8] = include_bytes!(env!("NAPBOX_GATEWAY_PATH"));

/// What a sandbox is built from.
pub struct Spec {
    /// The host folder behind the workdir.
    pub workdir: PathBuf,
    /// The host folder behind the home.
    pub home: PathBuf,
    pub env: BTreeMap<String, String>,
}

#[async_trait]
pub trait Backend: Send + Sync {
    /// Starts a sandbox with the gateway in it. Dropping the future, or the result, leaves nothing running.
    async fn start(&self, spec: &Spec) -> Result<Started>;
}

/// A sandbox whose gateway is waiting for its hello.
pub struct Started {
    pub sandbox_id: String,
    pub stream: Box<dyn ByteStream>,
    pub settings: Settings,
    pub instance: Box<dyn Instance>,
}

/// What a backend holds of a running sandbox. Dropping it ends the sandbox in the background.
#[async_trait]
pub trait Instance: Send {
    /// Waits until the backend sees the sandbox end, which the link need not show. Cancel-safe.
    async fn ended(&mut self);

    /// Ends the sandbox, whose stream has been closed, and returns when its processes are gone.
    ///
    /// The text says how it ended, with the cause and the fix where it could not start.
    async fn stop(self: Box<Self>) -> String;
}
