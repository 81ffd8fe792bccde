//! Finds an era that a server speaks, and learns what it offers.
//!
//! The client's own era is tried first, so a server that speaks both behaves as it would without napbox.

use std::pin::pin;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::peer::Peer;
use crate::mcp::{Call, CallError, Client, LEGACY_VERSION, MODERN_VERSION, Outcome, RawObject, RpcError, meta, method};

/// Some servers never answer a method that they do not know, so after this long the other era is offered as well.
const FIRST_ERA_TIMEOUT: Duration = Duration::from_secs(3);
/// A server may answer two requests that it finds waiting in either order.
const LATE_ANSWER_TIMEOUT: Duration = Duration::from_millis(500);

/// Which era is offered first.
#[derive(Clone, Copy, PartialEq)]
pub enum Offer {
    Handshake,
    Modern,
    /// To a server that has answered it before, however long that takes.
    ModernAgain,
}

/// What a server reported in the handshake.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Introduction {
    /// Whether it is spoken to without a handshake.
    pub modern: bool,
    /// Whether that is because it does not speak the client's era.
    pub only_era: bool,
    pub capabilities: Value,
    pub instructions: Option<String>,
}

impl Introduction {
    pub fn offers(&self, feature: &str) -> bool {
        !self.capabilities[feature].is_null()
    }

    /// Whether it says when its list of `feature` changes.
    pub fn announces(&self, feature: &str) -> bool {
        self.capabilities[feature]["listChanged"] == true
    }
}

/// Opens with the `offer`, and falls back on the other era.
pub async fn negotiate(peer: &Peer, client: &Client, offer: Offer) -> Result<Introduction, CallError> {
    let (modern, mut has_both_eras) = (offer != Offer::Handshake, false);
    let mut first = pin!(open(peer, client, modern));
    let (modern, answer) = match timeout(FIRST_ERA_TIMEOUT, &mut first).await {
        Ok(Ok(answer)) => (modern, answer),
        Ok(Err(refusal)) => {
            (!modern, open(peer, client, !modern).await.map_err(|second| more_specific(refusal, second))?)
        }
        // It will answer, as every server does `initialize`, and is only slow.
        Err(_) if offer != Offer::Modern => match first.await {
            Ok(answer) => (modern, answer),
            Err(refusal) => {
                (!modern, open(peer, client, !modern).await.map_err(|second| more_specific(refusal, second))?)
            }
        },
        // Once it has accepted `initialize` it is in that era, whatever it said before.
        Err(_) => match open(peer, client, false).await {
            Ok(answer) => {
                has_both_eras = timeout(LATE_ANSWER_TIMEOUT, first).await.is_ok_and(|late| late.is_ok());
                (false, answer)
            }
            Err(refusal) => (true, first.await.map_err(|second| more_specific(refusal, second))?),
        },
    };
    if modern {
        peer.set_version(Some(MODERN_VERSION));
    } else {
        peer.set_version(Some(&answer.get("protocolVersion").unwrap_or_else(|| LEGACY_VERSION.to_owned())));
        peer.notify(method::INITIALIZED, RawObject::default());
    }
    Ok(Introduction {
        modern,
        only_era: modern != client.is_modern() && !has_both_eras,
        capabilities: answer.get("capabilities").unwrap_or_default(),
        instructions: answer.text("instructions"),
    })
}

async fn open(peer: &Peer, client: &Client, modern: bool) -> Outcome {
    peer.set_version(modern.then_some(MODERN_VERSION));
    if !modern {
        let (version, capabilities) = (client.handshake_version(), client.capabilities_in(false));
        let params = json!({ "protocolVersion": version, "capabilities": capabilities, "clientInfo": client_info() });
        return peer.request(Call::new(method::INITIALIZE, RawObject::of(&params), client)).await;
    }
    let mut params = RawObject::default();
    params.edit_meta(|meta| introduce_client(meta, client));
    let answer = peer.request(Call::new(method::DISCOVER, params, client)).await?;
    // A careless server of the handshake era answers any method with an empty result.
    if !answer.get::<Vec<String>>("supportedVersions").unwrap_or_default().iter().any(|known| known == MODERN_VERSION) {
        return Err(RpcError::new(RpcError::METHOD_NOT_FOUND, format!("it does not speak {MODERN_VERSION}")).into());
    }
    Ok(answer)
}

/// Of two errors, the one that says more than "method not found".
fn more_specific(first: CallError, second: CallError) -> CallError {
    match &first {
        CallError::Rpc(error) if error.code == RpcError::METHOD_NOT_FOUND => second,
        _ => first,
    }
}

/// Writes the `_meta` that a modern request has in place of a handshake.
pub fn introduce_client(meta: &mut RawObject, client: &Client) {
    meta.set(meta::VERSION, MODERN_VERSION);
    meta.set(meta::CAPABILITIES, &client.capabilities_in(true));
    if meta.raw(meta::CLIENT_INFO).is_none() {
        meta.set(meta::CLIENT_INFO, &client_info());
    }
}

fn client_info() -> Value {
    json!({ "name": "napbox", "version": env!("CARGO_PKG_VERSION") })
}
