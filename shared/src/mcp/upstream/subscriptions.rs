//! `subscriptions/listen`, which is how a modern server is asked for its change notifications.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::handshake::introduce_client;
use super::peer::Peer;
use crate::mcp::{Audience, Call, CallError, Client, RawObject, method};
use crate::task;

/// How long to wait for the acknowledgement. A server that sends none may still send the notifications.
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(2);

/// An open `subscriptions/listen` request, which is cancelled when this is dropped.
pub type Listening = AbortOnDropHandle<()>;

/// Opens a stream for the notifications in `filter`. They are broadcast to the connection's clients.
pub async fn listen(peer: &Peer, client: &Client, filter: &Value) -> Result<Listening, CallError> {
    let mut params = RawObject::default().with("notifications", filter);
    params.edit_meta(|meta| introduce_client(meta, client));
    let (sender, mut acknowledged) = mpsc::channel(1);
    let audience = Arc::new(Acknowledgement(sender.clone()));
    let request = peer.request(Call { audience: Some(audience), ..Call::new(method::LISTEN, params, client) });
    let request = AbortOnDropHandle::new(task::spawn(async move {
        sender.try_send(request.await.map(drop)).ok();
    }));
    if let Ok(Some(Err(refusal))) = tokio::time::timeout(SUBSCRIBE_TIMEOUT, acknowledged.recv()).await {
        return Err(refusal);
    }
    Ok(request)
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
