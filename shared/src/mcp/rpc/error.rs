//! The error object of JSON-RPC.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::RawObject;
use crate::json;

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message} (error {code})")]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    /// Anything more, as it arrived.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<RawValue>>,
}

impl RpcError {
    /// Not JSON.
    pub const PARSE_ERROR: i64 = -32700;
    /// JSON, but no request.
    pub const INVALID_REQUEST: i64 = -32600;
    pub const METHOD_NOT_FOUND: i64 = -32601;
    /// Wrong parameters; in the modern era also a missing resource.
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL: i64 = -32603;
    /// A missing resource, in the handshake era.
    pub const RESOURCE_NOT_FOUND: i64 = -32002;
    /// A modern request needs a capability that it does not declare.
    pub const MISSING_CAPABILITY: i64 = -32021;
    /// A modern request names a revision that the server does not speak.
    pub const UNSUPPORTED_VERSION: i64 = -32022;

    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(Self::INVALID_PARAMS, message)
    }

    pub fn method_not_found(method: &str) -> Self {
        Self::new(Self::METHOD_NOT_FOUND, format!("Method not found: {method}"))
    }

    /// A server's request has no client to go to.
    pub fn nobody_to_ask(method: &str) -> Self {
        Self::new(Self::METHOD_NOT_FOUND, format!("no connected client can answer {method} now"))
    }

    /// Nothing serves `uri`. The front gives it the code of the client's era.
    pub fn resource_not_found(uri: &str, message: impl Into<String>) -> Self {
        let data = serde_json::value::to_raw_value(&RawObject::default().with("uri", uri)).ok();
        Self { data, ..Self::new(Self::RESOURCE_NOT_FOUND, message) }
    }

    /// Reads a peer's error, tolerating one that lacks a code or is only a string.
    pub(super) fn from_peer(error: &str) -> Self {
        let message = json::member(error, "message").and_then(json::text).or_else(|| json::text(error));
        Self {
            code: json::member(error, "code").and_then(|code| code.parse().ok()).unwrap_or(Self::INTERNAL),
            message: message.unwrap_or_else(|| error.into()),
            data: json::member(error, "data").and_then(|data| serde_json::from_str(data).ok()),
        }
    }
}
