//! One request on its way to a server, in a form that belongs to neither era.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::rpc::MAX_FIELD_BYTES;
use super::{Client, Logs, RawObject, RpcError};

/// A client's request. Dropping the future that answers it cancels it at the server.
#[derive(Clone)]
pub struct Call {
    pub method: String,
    /// The parameters, as the client wrote them.
    pub params: RawObject,
    pub client: Client,
    pub logs: Logs,
    /// The called tool's input schema, where a transport needs it in order to mirror arguments in headers.
    pub tool_schema: Option<Box<RawValue>>,
    /// Who receives the server's messages during the call.
    pub audience: Option<Arc<dyn Audience>>,
}

impl Call {
    /// A request of the router's own, on behalf of `client`.
    pub fn new(method: &str, params: RawObject, client: &Client) -> Self {
        let client = client.clone();
        Self { method: method.into(), params, client, logs: Logs::Off, tool_schema: None, audience: None }
    }

    /// The parameter `key`, which must be a string.
    pub fn required_text(&self, key: &str) -> Result<String, RpcError> {
        self.params.get(key).ok_or_else(|| {
            let most = MAX_FIELD_BYTES >> 10;
            RpcError::invalid_params(format!(
                "{} needs the parameter `{key}`, a string of up to {most} KiB",
                self.method
            ))
        })
    }
}

/// Receives a server's messages: the caller during a call, and any connected client otherwise.
///
/// A server's next message is not read until `notify` returns, which keeps the order and carries back-pressure.
#[async_trait]
pub trait Audience: Send + Sync {
    async fn notify(&self, method: &str, params: RawObject);

    /// Passes on a request and waits for the answer. Dropping the future withdraws it.
    async fn ask(&self, method: &str, _params: RawObject) -> Result<RawObject, RpcError> {
        Err(RpcError::nobody_to_ask(method))
    }

    /// Waits until a response would not pile up behind others that are unread.
    async fn has_room(&self) {}

    /// Whether `ask` can reach a client at all.
    fn takes_questions(&self) -> bool {
        false
    }

    /// The same client, for messages about a task.
    fn beyond_the_call(self: Arc<Self>) -> Option<Arc<dyn Audience>> {
        None
    }
}

/// How a call ended. A result may still be `input_required`.
pub type Outcome = Result<RawObject, CallError>;

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum CallError {
    /// A JSON-RPC error, which reaches the client as it is.
    #[error("{}", .0.message)]
    Rpc(#[from] RpcError),
    /// The server could not be started, died or took too long.
    #[error("{0}")]
    Failed(String),
    /// The server is known not to have seen the call, so it may be sent again.
    #[error("{0}")]
    NotDelivered(String),
}
