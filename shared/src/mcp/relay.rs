//! The hop between the host's router and the gateway's.
//!
//! One channel of the link stands for one connection of the gateway's, and lasts as long. Its frames are the
//! [`Outgoing`] and [`Incoming`] of a [`Wire`], so nothing is bridged twice and no message loses its call.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{Stream, StreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use super::upstream::{Audiences, CallExtras, Connection, Ending, Incoming, Outgoing, Related, Server, Wire, WireEnd};
use super::{Audience, Call, CallError, Client, Message, Questions, RawObject, RpcError, method};
use crate::link::{Channel, LinkError};
use crate::task;

const QUEUE: usize = 16;

/// The host's end. `explain` may add to the gateway's reason why the connection ended.
pub fn wire_over(channel: Channel, explain: impl Fn(Ending) -> Ending + Send + Sync + 'static) -> Wire {
    let (mut wire, WireEnd { mut outgoing, incoming }) = Wire::new();
    wire.relayed = true;
    task::spawn(async move {
        let explain = |frame| match frame {
            Incoming::Closed(ending) => Incoming::Closed(explain(ending)),
            other => other,
        };
        let overdue = outgoing.overdue();
        let pumped = tokio::select! {
            pumped = pump(channel, &mut outgoing, &incoming, explain) => pumped,
            () = overdue => Ok(()),
        };
        let ending = match pumped {
            Ok(()) => Ending { intended: true, ..Ending::because("it was stopped") },
            Err(LinkError::Closed) => Ending { intended: true, ..Ending::because("its sandbox ended") },
            Err(error) => Ending::because(error.to_string()),
        };
        incoming.send(Incoming::Closed(ending)).await.ok();
    });
    wire
}

/// Moves frames both ways, each at its own pace, until `outgoing` closes or the channel fails.
async fn pump<Out: Serialize, In: DeserializeOwned>(
    channel: Channel,
    mut outgoing: impl Stream<Item = Out> + Unpin,
    incoming: &mpsc::Sender<In>,
    on_arrival: impl Fn(In) -> In,
) -> Result<(), LinkError> {
    let (mut sender, mut receiver) = channel.split();
    let sending = async {
        while let Some(frame) = outgoing.next().await {
            match sender.send(&frame).await {
                // The other end's last frames, with its reason, are still to be read.
                Err(LinkError::Closed) => std::future::pending().await,
                sent => sent?,
            }
        }
        Ok(())
    };
    let receiving = async {
        while incoming.send(on_arrival(receiver.receive().await?)).await.is_ok() {}
        Ok(())
    };
    tokio::select! {
        sent = sending => sent,
        received = receiving => received,
    }
}

/// The gateway's end: lets the host use `server` until either goes away.
pub async fn serve(channel: Channel, server: &Arc<Server>, audiences: &Audiences, client: &Client) {
    let (to_host, mut outgoing) = mpsc::channel(QUEUE);
    let (incoming, mut from_host) = mpsc::channel(QUEUE);
    let serving = async {
        let host = Arc::new(Host { to_host, questions: Questions::default() });
        let ending = use_server(&host, &mut from_host, server, audiences, client).await;
        host.send(Incoming::Closed(ending)).await;
        // The host drops the channel once it has read why.
        while from_host.recv().await.is_some() {}
    };
    tokio::select! {
        _ = pump(channel, stream::poll_fn(|context| outgoing.poll_recv(context)), &incoming, |frame| frame) => {}
        () = serving => {}
    }
}

async fn use_server(
    host: &Arc<Host>,
    from_host: &mut mpsc::Receiver<Outgoing>,
    server: &Arc<Server>,
    audiences: &Audiences,
    client: &Client,
) -> Ending {
    // Register first, since a server may ask for the client's roots right after the handshake.
    let listener: Arc<dyn Audience> = Arc::new(ToHost { host: host.clone(), related: Related::Nothing });
    audiences.join(client, Some(&server.definition().name), Arc::downgrade(&listener));
    let connection = match server.connection(client).await {
        Ok(connection) => connection,
        Err(ending) => return ending,
    };
    let mut calls = Calls { connection: connection.clone(), tasks: JoinSet::new(), by_id: HashMap::new() };
    let ending = loop {
        tokio::select! {
            Some(outgoing) = from_host.recv() => calls.take(outgoing, host),
            Some(Ok(id)) = calls.tasks.join_next() => drop(calls.by_id.remove(&id)),
            ending = connection.ended() => break ending,
        }
    };
    // A server may answer and then exit, and that answer counts.
    while calls.tasks.join_next().await.is_some() {}
    ending
}

/// The host's calls on one connection. Dropping this cancels them.
struct Calls {
    connection: Arc<Connection>,
    tasks: JoinSet<u64>,
    by_id: HashMap<u64, AbortHandle>,
}

impl Calls {
    fn take(&mut self, Outgoing { message, context, .. }: Outgoing, host: &Arc<Host>) {
        match (message, context) {
            (Message::Request { id, method, params }, Some(CallExtras { client, logs, tool_schema })) => {
                let Some(number) = id.as_ours() else { return };
                let audience = Arc::new(ToHost { host: host.clone(), related: Related::Call(number) });
                let call = Call { method, params, client, logs, tool_schema, audience: Some(audience) };
                let task = self.tasks.spawn(answer(self.connection.clone(), call, number, host.clone()));
                self.by_id.insert(number, task);
            }
            (Message::Notification { method, params }, _) if method == method::CANCELLED => {
                if let Some(task) = params.get("requestId").and_then(|id| self.by_id.remove(&id)) {
                    task.abort();
                }
            }
            (Message::Notification { method, params }, _) => self.connection.notify(&method, params),
            (Message::Response { id, outcome }, _) => host.questions.answer(&id, outcome),
            (Message::Request { .. }, None) => {}
        }
    }
}

async fn answer(connection: Arc<Connection>, call: Call, id: u64, host: Arc<Host>) -> u64 {
    let outcome = match call.method.as_str() {
        method::DISCOVER => Ok(RawObject::default().with("introduction", connection.introduction())),
        _ => connection.call(call).await,
    };
    let response = |outcome| Incoming::Message(Message::Response { id: id.into(), outcome }, Related::Nothing);
    host.send(match outcome {
        Ok(result) => response(Ok(result)),
        Err(CallError::Rpc(error)) => response(Err(error)),
        // Let the connection's end fail the call, or the host would send its next call to a dead server.
        Err(CallError::Failed(_)) if connection.has_ended() => return id,
        Err(failure) => Incoming::Failed(id, failure),
    })
    .await;
    id
}

struct Host {
    to_host: mpsc::Sender<Incoming>,
    questions: Questions,
}

impl Host {
    async fn send(&self, frame: Incoming) {
        self.to_host.send(frame).await.ok();
    }
}

/// Passes what a server says on to the host, with the call that it belongs to.
struct ToHost {
    host: Arc<Host>,
    related: Related,
}

#[async_trait]
impl Audience for ToHost {
    async fn notify(&self, method: &str, params: RawObject) {
        self.host.send(Incoming::Message(Message::notification(method, params), self.related)).await;
    }

    async fn has_room(&self) {
        self.host.to_host.reserve().await.ok();
    }

    async fn ask(&self, method: &str, params: RawObject) -> Result<RawObject, RpcError> {
        let Host { to_host, questions } = self.host.as_ref();
        let withdraw = |notice| drop(to_host.try_send(Incoming::Message(notice, Related::Nothing)));
        let (question, answer) = questions.open(method, params, withdraw);
        self.host.send(Incoming::Message(question, self.related)).await;
        tokio::select! {
            answer = answer => answer,
            () = to_host.closed() => Err(RpcError::nobody_to_ask(method)),
        }
    }

    fn takes_questions(&self) -> bool {
        true
    }

    fn beyond_the_call(self: Arc<Self>) -> Option<Arc<dyn Audience>> {
        Some(self)
    }
}
