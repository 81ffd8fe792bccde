//! `subscriptions/listen`, which is how a modern server is asked for its change notifications.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::handshake::introduce_client;
use super::peer::Peer;
use crate::mcp::rpc::RawObject;
use crate::mcp::{Audience, Call, CallError, Client, method};

/// How long to wait for the acknowledgement. A server that sends none may still send the notifications.
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(2);

/// An open `subscriptions/listen` request, which is cancelled when this is dropped.
pub struct Listening {
    _request: AbortOnDropHandle<()>,
}

/// Opens a stream for the notifications in `filter`. They go to the connection's bystanders.
pub async fn listen(peer: &Peer, client: &Client, filter: &Value) -> Result<Listening, CallError> {
    let mut params = RawObject::default().with("notifications", filter);
    params.edit_meta(|meta| introduce_client(meta, client));
    let (verdicts, mut verdict) = mpsc::channel(1);
    let audience = Arc::new(Acknowledgement(verdicts.clone()));
    let request = peer.request(Call { audience: Some(audience), ..Call::new(method::LISTEN, params, client) });
    let request = AbortOnDropHandle::new(tokio::spawn(async move {
        verdicts.try_send(request.await.map(drop)).ok();
    }));
    if let Ok(Some(Err(refusal))) = tokio::time::timeout(SUBSCRIBE_TIMEOUT, verdict.recv()).await {
        return Err(refusal);
    }
    Ok(Listening { _request: request })
}

struct Acknowledgement(mpsc::Sender<Result<(), CallError>>);

#[async_trait]
impl Audience for Acknowledgement {
    async fn notify(&self, method: &str, _params: RawObject) {
        if method == method::ACKNOWLEDGED {
            self.0.try_send(Ok(())).ok();
        }
    }
}
