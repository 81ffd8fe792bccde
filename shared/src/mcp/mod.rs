//! The MCP router, which the host runs over its own servers and the gateway over those in the sandbox.
//!
//! A message passes [`front`] (one client), [`router`] (which server) and [`upstream`] (one server). Between host and
//! gateway it also passes [`relay`]. Payloads stay raw JSON all the way: only ids, tokens and names are rewritten.

mod call;
mod client;
mod definition;
pub mod front;
pub mod headers;
pub mod relay;
pub mod router;
pub mod rpc;
pub mod tasks;
pub mod upstream;

pub use call::{Audience, Call, CallError, Outcome};
pub use client::{Client, LogLevel, Logs};
pub use definition::{HttpEndpoint, HttpProtocol, Launch, ServerDefinition, ToolFilter, Transport};
pub use rpc::{Id, Message, MessageBuffer, MessageReader, RawObject, RpcError};
use rpc::{Questions, Unreadable};

/// The first revision without a handshake.
pub const MODERN_VERSION: &str = "2026-07-28";
/// The last revision with one.
pub const LEGACY_VERSION: &str = "2025-11-25";
/// Every revision that a client may speak, oldest first.
pub const VERSIONS: [&str; 5] = ["2024-11-05", "2025-03-26", "2025-06-18", LEGACY_VERSION, MODERN_VERSION];

pub mod meta {
    /// The revision that a modern request speaks.
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    /// What the sender of a modern request can do.
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    /// Who sent a modern request.
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    /// The least level of log messages that a modern request wants.
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    /// The `subscriptions/listen` request that a notification belongs to.
    pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
    /// What progress notifications refer to.
    pub const PROGRESS_TOKEN: &str = "progressToken";
    /// The keys that stand in for the handshake, and so belong to one hop.
    pub const PER_HOP: [&str; 4] = [VERSION, CAPABILITIES, CLIENT_INFO, LOG_LEVEL];
}

/// The methods that more than one part of the router treats specially.
pub mod method {
    pub const INITIALIZE: &str = "initialize";
    pub const INITIALIZED: &str = "notifications/initialized";
    pub const DISCOVER: &str = "server/discover";
    pub const PING: &str = "ping";
    pub const CALL_TOOL: &str = "tools/call";
    pub const GET_PROMPT: &str = "prompts/get";
    pub const READ_RESOURCE: &str = "resources/read";
    pub const COMPLETE: &str = "completion/complete";
    pub const SUBSCRIBE: &str = "resources/subscribe";
    pub const UNSUBSCRIBE: &str = "resources/unsubscribe";
    pub const LISTEN: &str = "subscriptions/listen";
    pub const SET_LOG_LEVEL: &str = "logging/setLevel";
    pub const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
    pub const CANCELLED: &str = "notifications/cancelled";
    pub const PROGRESS: &str = "notifications/progress";
    pub const LOG: &str = "notifications/message";
    pub const RESOURCE_UPDATED: &str = "notifications/resources/updated";

    /// Whether a server may need the client's input in order to answer `method`.
    pub fn is_interactive(method: &str) -> bool {
        matches!(method, CALL_TOOL | GET_PROMPT | READ_RESOURCE)
    }
}
