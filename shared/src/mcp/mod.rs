//! The MCP router.

mod definition;

pub use definition::{HttpEndpoint, HttpProtocol, Launch, ServerDefinition, ToolFilter, Transport};

/// The largest JSON-RPC message that is relayed, in either direction.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
