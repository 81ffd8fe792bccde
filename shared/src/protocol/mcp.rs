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

impl std::fmt::Debug for UseServer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "UseServer({})", self.definition.name)
    }
}

/// A server that the host wants no more. The reply is `()`.
#[derive(Serialize, Deserialize)]
pub struct ForgetServer {
    /// A later server of its name is left alone.
    pub definition: ServerDefinition,
    /// Whether it is stopped before the reply. Otherwise it ends when scripts' calls in flight have.
    pub at_once: bool,
}

impl std::fmt::Debug for ForgetServer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "ForgetServer({})", self.definition.name)
    }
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
    /// The server's own name for it.
    pub name: String,
    pub schema: Option<Box<serde_json::value::RawValue>>,
}
