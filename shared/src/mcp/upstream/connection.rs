//! A live connection to a server, which takes calls of either era and speaks the server's.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;

use super::broadcast::Broadcast;
use super::handshake::{Offer, introduce_client, negotiate};
use super::peer::Peer;
use super::subscriptions::{Listening, listen};
use super::{Ending, Introduction, ServerTasks, Wire};
use crate::mcp::{Call, CallError, Client, LogLevel, Logs, Outcome, RawObject, RpcError, meta, method, tasks};

/// The gateway keeps the start-up deadline and knows why it was missed, so the host waits a little longer.
const RELAY_MARGIN: Duration = Duration::from_secs(5);
/// A server that declares logging and ignores `logging/setLevel` holds a call up no longer than this.
const SET_LEVEL_TIMEOUT: Duration = Duration::from_secs(2);

/// A connection whose handshake is done. Dropping it stops the transport.
pub struct Connection {
    id: u64,
    pub(super) peer: Peer,
    relayed: bool,
    introduction: Introduction,
    pub(super) broadcast: Arc<Broadcast>,
    pub(super) tasks: Arc<ServerTasks>,
    log_level: Mutex<Option<LogLevel>>,
    /// A modern server's streams: one for list changes (the empty key), and one for each subscribed resource.
    listening: Mutex<HashMap<String, Listening>>,
}

impl Connection {
    /// Does the handshake over `wire` within `limit`, beginning with the `offer`.
    pub(super) async fn open(
        wire: Wire,
        client: &Client,
        offer: Offer,
        limit: Duration,
        broadcast: Broadcast,
        tasks: Arc<ServerTasks>,
    ) -> Result<Self, Ending> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let relayed = wire.relayed;
        let broadcast = Arc::new(broadcast);
        let peer = Peer::start(wire, broadcast.clone(), tasks.clone());
        let greeting = async {
            if !relayed {
                return negotiate(&peer, client, offer).await;
            }
            let answer = peer.request(Call::new(method::DISCOVER, RawObject::default(), client)).await?;
            let introduction = answer.raw("introduction").and_then(|it| crate::json::parse(it.get()).ok());
            introduction.ok_or_else(|| CallError::Failed("the gateway did not introduce it".into()))
        };
        let wait = if relayed { limit.saturating_add(RELAY_MARGIN) } else { limit };
        let introduction = match tokio::time::timeout(wait, greeting).await {
            Ok(Ok(introduction)) => introduction,
            Ok(Err(CallError::Rpc(error))) => {
                return Err(abort_handshake(peer, format!("it refused to connect: {error}")).await);
            }
            Ok(Err(error)) if peer.is_open() => return Err(abort_handshake(peer, error.to_string()).await),
            Ok(Err(_)) => return Err(peer.ended().await),
            Err(_) => {
                let cause =
                    format!("it did not answer within {limit:?}; if it is only slow, raise its `startup_timeout`");
                return Err(abort_handshake(peer, cause).await);
            }
        };
        broadcast.introduction.get_or_init(|| introduction.clone());
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let (log_level, listening) = Default::default();
        let connection = Self { id, peer, relayed, introduction, broadcast, tasks, log_level, listening };
        connection.listen_for_list_changes(client).await;
        Ok(connection)
    }

    /// Whether a server with both eras was so slow to start that `client` got the other.
    pub(super) fn has_missed_era_of(&self, client: &Client) -> bool {
        !self.relayed && !self.introduction.only_era && self.introduction.modern != client.is_modern()
    }

    pub(super) async fn abort(self) {
        self.peer.stop();
        tokio::time::timeout(RELAY_MARGIN, self.peer.ended()).await.ok();
    }

    pub async fn call(&self, call: Call) -> Outcome {
        if self.relayed {
            self.peer.request(call).await
        } else if self.introduction.modern {
            self.call_modern(call).await
        } else {
            self.call_legacy(call).await
        }
    }

    async fn call_legacy(&self, mut call: Call) -> Outcome {
        // Only the front issues state for such a server, and passing on one that it forgot would repeat the call.
        if call.client.is_modern() && call.params.raw("requestState").is_some() {
            return Err(RpcError::invalid_params("this `requestState` is unknown or has expired; call afresh").into());
        }
        if let Logs::From(level) = call.logs
            && self.introduction.offers("logging")
            && self.log_level.lock().replace(level) != Some(level)
        {
            let params = RawObject::default().with("level", &level);
            let setting = self.peer.request(Call::new(method::SET_LOG_LEVEL, params, &call.client));
            tokio::time::timeout(SET_LEVEL_TIMEOUT, setting).await.ok();
        }
        if call.method == method::SET_LOG_LEVEL {
            return Ok(RawObject::default());
        }
        call.params.edit_meta(|meta| meta::PER_HOP.iter().for_each(|key| drop(meta.remove(key))));
        if !self.introduction.offers("tasks") {
            call.params.remove("task");
        } else if call.client.is_modern() && call.params.raw("task").is_some() {
            return Box::pin(self.call_through_task(call)).await;
        }
        self.peer.request(call).await
    }

    /// Makes one call of a task and the wait for its result, for a client that does not know this era's tasks.
    async fn call_through_task(&self, call: Call) -> Outcome {
        let (client, logs, audience) = (call.client.clone(), call.logs, call.audience.clone());
        let created = self.peer.request(call).await?;
        let Some(id) = tasks::created_by(&created) else { return Ok(created) };
        scopeguard::defer!(self.tasks.forget(&id));
        let cancel = scopeguard::guard(self.peer.request(tasks::request(tasks::CANCEL, &id, &client)), |cancel| {
            if let Ok(runtime) = tokio::runtime::Handle::try_current() {
                runtime.spawn(async move { tokio::time::timeout(tasks::TIMEOUT, cancel).await });
            }
        });
        let outcome = self.peer.request(Call { logs, audience, ..tasks::request(tasks::RESULT, &id, &client) }).await;
        drop(scopeguard::ScopeGuard::into_inner(cancel));
        // The tool has run, so the call must not be sent again.
        let mut result = outcome.map_err(|error| match error {
            CallError::NotDelivered(cause) => {
                CallError::Failed(format!("{cause}. The outcome of its task is unknown."))
            }
            other => other,
        })?;
        result.edit_meta(|meta| drop(meta.remove(tasks::RELATED)));
        Ok(result)
    }

    async fn call_modern(&self, mut call: Call) -> Outcome {
        match call.method.as_str() {
            method::SET_LOG_LEVEL => {}
            method::SUBSCRIBE => {
                let uri = call.required_text("uri")?;
                let stream = listen(&self.peer, &call.client, &json!({ "resourceSubscriptions": [uri] })).await?;
                self.listening.lock().insert(uri, stream);
            }
            method::UNSUBSCRIBE => drop(self.listening.lock().remove(&call.required_text("uri")?)),
            _ => {
                call.params.remove("task");
                call.params.edit_meta(|meta| {
                    introduce_client(meta, &call.client);
                    match call.logs {
                        Logs::Off => {}
                        Logs::Unfiltered => meta.set(meta::LOG_LEVEL, &LogLevel::Debug),
                        Logs::From(level) => meta.set(meta::LOG_LEVEL, &level),
                    }
                });
                let reads = call.method == method::READ_RESOURCE;
                return self.peer.request(call).await.map_err(|error| match error {
                    CallError::Rpc(error) if reads && error.code == RpcError::INVALID_PARAMS => {
                        RpcError { code: RpcError::RESOURCE_NOT_FOUND, ..error }.into()
                    }
                    other => other,
                });
            }
        }
        Ok(RawObject::default())
    }

    async fn listen_for_list_changes(&self, client: &Client) {
        let announced = ["tools", "prompts", "resources"].into_iter().filter(|list| self.introduction.announces(list));
        let filter: serde_json::Map<_, _> = announced.map(|list| (format!("{list}ListChanged"), true.into())).collect();
        if self.introduction.modern
            && !self.relayed
            && !filter.is_empty()
            && let Ok(stream) = listen(&self.peer, client, &filter.into()).await
        {
            self.listening.lock().insert(String::new(), stream);
        }
    }

    /// Passes on a client's notification. Modern servers take none.
    pub fn notify(&self, method: &str, params: RawObject) {
        if !self.introduction.modern {
            self.peer.notify(method, params);
        }
    }

    pub fn introduction(&self) -> &Introduction {
        &self.introduction
    }

    /// Changes whenever the server's list of `feature` may have: on a new connection, or after `list_changed`.
    pub fn list_revision(&self, feature: &str) -> (u64, u64) {
        (self.id, self.broadcast.list_changes(feature))
    }

    pub fn tasks(&self) -> &ServerTasks {
        &self.tasks
    }

    /// Whether it takes new calls.
    pub fn is_open(&self) -> bool {
        self.peer.is_open()
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.peer.ending()
    }

    pub fn has_ended(&self) -> bool {
        self.peer.ending().is_some()
    }

    pub async fn ended(&self) -> Ending {
        self.peer.ended().await
    }
}

/// Stops a server that failed the handshake, and keeps what it printed.
async fn abort_handshake(peer: Peer, cause: String) -> Ending {
    peer.stop();
    let ending = tokio::time::timeout(RELAY_MARGIN, peer.ended()).await.unwrap_or_default();
    Ending { stderr: ending.stderr, ..Ending::because(cause) }
}
