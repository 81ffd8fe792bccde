//! Reaches a client of the handshake era about a task, which outlasts the call that it began in.

use std::sync::Weak;

use async_trait::async_trait;
use serde_json::value::RawValue;

use super::Session;
use crate::mcp::{Audience, RawObject, RpcError, meta};

/// Weak throughout, so that a task keeps no session from ending.
pub struct Later {
    pub session: Weak<Session>,
    pub call: Option<Weak<dyn Audience>>,
    pub progress_token: Option<Box<RawValue>>,
}

#[async_trait]
impl Audience for Later {
    /// Only progress comes this way.
    async fn notify(&self, method: &str, params: RawObject) {
        if let (Some(session), Some(token)) = (self.session.upgrade(), &self.progress_token) {
            session.notify(method, params.with(meta::PROGRESS_TOKEN, token)).await;
        }
    }

    async fn ask(&self, method: &str, params: RawObject) -> Result<RawObject, RpcError> {
        // Over HTTP, the call's stream may be the only one that the client has open.
        if let Some(call) = self.call.as_ref().and_then(Weak::upgrade) {
            match call.ask(method, params.clone()).await {
                Err(error) if error.code == RpcError::METHOD_NOT_FOUND => {}
                answer => return answer,
            }
        }
        self.session.upgrade().ok_or_else(|| RpcError::nobody_to_ask(method))?.ask(method, params).await
    }
}
