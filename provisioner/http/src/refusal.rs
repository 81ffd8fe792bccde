//! Error responses for MCP clients.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use napbox_base::Error;
use napbox_shared::mcp::{Id, Message, RpcError};

/// A status with a JSON-RPC error, which is the one kind of body that MCP clients show to their users.
pub struct Refusal {
    status: StatusCode,
    id: Option<Id>,
    error: RpcError,
}

impl Refusal {
    pub fn new(status: StatusCode, why: impl Into<String>) -> Self {
        Self::with_error(status, RpcError::new(RpcError::INVALID_REQUEST, why))
    }

    pub fn with_error(status: StatusCode, error: RpcError) -> Self {
        Self { status, id: None, error }
    }

    /// Sets the request's id, if it could be parsed.
    pub fn with_id(self, id: Option<Id>) -> Self {
        Self { id, ..self }
    }
}

/// For what a budget refuses.
impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let id = self.id.unwrap_or_else(Id::null);
        let retry = (self.status == StatusCode::SERVICE_UNAVAILABLE).then_some([(RETRY_AFTER, "1")]);
        (retry, json_response(self.status, &Message::Response { id, outcome: Err(self.error) })).into_response()
    }
}

pub fn json_response(status: StatusCode, message: &Message) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], message.append_to(Vec::new())).into_response()
}
