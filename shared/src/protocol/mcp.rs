//! MCP servers in the sandbox.

use serde::{Deserialize, Serialize};

use crate::mcp::{Client, ServerDefinition};

/// A server, and the kind of client that it is wanted for.
///
/// As a request, the rest of the channel is the server's [`relay`](crate::mcp::relay).
#[derive(Serialize, Deserialize)]
pub struct UseServer {
    /// One that differs from the last under its name replaces that server.
    pub definition: ServerDefinition,
    /// Whom it is for.
    pub client: Client,
}

/// A server that the host wants no more. The reply is `()`.
#[derive(Serialize, Deserialize)]
pub struct ForgetServer {
    /// A later server of its name is left alone.
    pub definition: ServerDefinition,
    /// Whether it is stopped before the reply. Otherwise it ends when scripts' calls in flight have.
    pub at_once: bool,
}

/// What the gateway asks for a script that calls tools.
///
/// The host keeps the names and the filters, so a script sees the tools as the model does.
#[derive(Serialize, Deserialize)]
pub enum Callback {
    /// Asks for the entries of the sandbox's tools.
    ListTools,
    /// Asks for the [`FoundTool`] with this name.
    FindTool(String),
}

#[derive(Serialize, Deserialize)]
pub struct FoundTool {
    pub server: UseServer,
    pub name: String,
    pub schema: Option<Box<serde_json::value::RawValue>>,
}
