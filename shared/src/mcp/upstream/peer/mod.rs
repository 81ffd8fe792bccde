//! JSON-RPC bookkeeping for one server: ids, progress tokens, cancellation and message routing.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::client_tasks::ClientTasks;
use super::outbox::Outbox;
use super::server_tasks::{Concern, Progress, ServerTasks};
use super::{CallExtras, Ending, Incoming, Outgoing, Related, Wire};
use crate::mcp::{Audience, Call, CallError, Id, Logs, Message, Outcome, RawObject, RpcError, meta, method, tasks};
use crate::random_token;
use crate::task;

/// Requests of one server that may wait for a client's answer at once.
const MAX_OPEN_QUESTIONS: usize = 256;

/// One end of a JSON-RPC conversation. Dropping it stops the transport.
pub struct Peer(Arc<Shared>);

struct Shared {
    outgoing: Outbox,
    stopped: CancellationToken,
    /// The transport takes no new requests, but completes the open ones.
    draining: AtomicBool,
    version: Mutex<Option<String>>,
    next_id: AtomicU64,
    calls: Mutex<BTreeMap<u64, OpenCall>>,
    /// The server's own requests, by the JSON of their ids.
    questions: Mutex<HashMap<String, OpenQuestion>>,
    broadcast: Arc<dyn Audience>,
    tasks: Arc<ServerTasks>,
    client_tasks: ClientTasks,
    ending: OnceLock<Ending>,
    ended: CancellationToken,
}

struct OpenCall {
    reply: oneshot::Sender<Outcome>,
    audience: Option<Arc<dyn Audience>>,
    /// The caller's own progress token; the server's is the call's id.
    progress_token: Option<Box<RawValue>>,
    interactive: bool,
    logs: Logs,
    /// Cloned by each of the server's questions that waits for this call's client.
    asked: Arc<()>,
    concern: Option<Concern>,
}

struct OpenQuestion {
    _asking: AbortOnDropHandle<()>,
    /// The token that the client was given, which is unique among servers, and the server's own.
    progress_tokens: Option<(String, Box<RawValue>)>,
}

impl Peer {
    /// `broadcast` receives the messages that belong to no call.
    pub fn start(wire: Wire, broadcast: Arc<dyn Audience>, tasks: Arc<ServerTasks>) -> Self {
        let shared = Arc::new(Shared {
            outgoing: wire.outgoing,
            stopped: CancellationToken::new(),
            draining: AtomicBool::new(false),
            version: Mutex::default(),
            next_id: AtomicU64::new(1),
            calls: Mutex::default(),
            questions: Mutex::default(),
            broadcast,
            tasks,
            client_tasks: ClientTasks::default(),
            ending: OnceLock::new(),
            ended: CancellationToken::new(),
        });
        task::spawn(shared.clone().listen(wire.incoming));
        Self(shared)
    }

    pub fn set_version(&self, version: Option<&str>) {
        *self.0.version.lock() = version.map(Into::into);
    }

    /// Sends a request and waits for its response. Dropping the future cancels it.
    pub fn request(&self, call: Call) -> impl Future<Output = Outcome> + Send + use<> {
        self.0.clone().request(call)
    }

    /// Passes on a client's notification, unless it is about another server's request or task.
    pub fn notify(&self, method: &str, mut params: RawObject) {
        if method == tasks::STATUS && !params.get::<String>(tasks::ID).is_some_and(|id| self.0.client_tasks.has(&id)) {
            return;
        }
        if method == method::PROGRESS {
            let given = params.get::<String>(meta::PROGRESS_TOKEN);
            let questions = self.0.questions.lock();
            let mut tokens = questions.values().filter_map(|question| question.progress_tokens.as_ref());
            let Some((_, own)) = tokens.find(|(ours, _)| Some(ours) == given.as_ref()) else {
                return;
            };
            params.set(meta::PROGRESS_TOKEN, own);
        }
        self.0.send_now(Message::notification(method, params));
    }

    pub fn is_busy(&self) -> bool {
        self.0.calls.lock().values().any(|call| call.interactive)
    }

    pub fn stop(&self) {
        self.0.stop();
    }

    pub fn is_open(&self) -> bool {
        !self.0.stopped.is_cancelled() && !self.0.draining.load(Ordering::Relaxed)
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.0.ending.get()
    }

    /// Waits like [`ended`](Self::ended), without keeping the transport open.
    pub fn end(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.ended.clone().cancelled_owned()
    }

    pub async fn ended(&self) -> Ending {
        self.0.ended.cancelled().await;
        self.ending().cloned().unwrap_or_default()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    async fn request(self: Arc<Self>, call: Call) -> Outcome {
        let Call { method, mut params, client, logs, tool_schema, audience } = call;
        let not_delivered = || {
            let ending = self.ending.get();
            CallError::NotDelivered(ending.map_or_else(|| "it is stopping; call again".into(), Ending::to_string))
        };
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let progress_token = params.meta().raw(meta::PROGRESS_TOKEN).map(ToOwned::to_owned);
        match &progress_token {
            Some(token) if token.get().starts_with('"') => {
                params.edit_meta(|meta| meta.set(meta::PROGRESS_TOKEN, &id.to_string()));
            }
            Some(_) => params.edit_meta(|meta| meta.set(meta::PROGRESS_TOKEN, &id)),
            None => {}
        }
        let (reply, response) = oneshot::channel();
        let interactive = method::is_interactive(&method) || method == tasks::RESULT;
        let concern = self.tasks.on_request(&method, &mut params, &client);
        let asked = Arc::default();
        self.calls.lock().insert(id, OpenCall { reply, audience, progress_token, interactive, logs, asked, concern });
        let can_cancel = !matches!(&*method, method::INITIALIZE | method::DISCOVER);
        scopeguard::defer! {
            let abandoned = self.calls.lock().remove(&id);
            if abandoned.is_some() && !self.outgoing.withdraw(id) && can_cancel {
                self.send_now(Message::cancellation(id));
            }
        }
        let message = Message::Request { id: id.into(), method, params };
        let version = self.version.lock().clone();
        // Only once the call is on the list: whatever ends the connection later finds it there.
        if !self.outgoing.push(Outgoing { message, version, context: Some(CallExtras { client, logs, tool_schema }) }) {
            return Err(not_delivered());
        }
        response.await.unwrap_or_else(|_| Err(CallError::Failed("its connection was dropped".into())))
    }

    /// Sends without waiting. A server that has long stopped reading does not get it.
    fn send_now(&self, message: Message) {
        let version = self.version.lock().clone();
        self.outgoing.push(Outgoing { message, version, context: None });
    }

    fn stop(&self) {
        self.stopped.cancel();
        self.outgoing.close();
    }

    /// A client that does not read holds up the server, but not its stop.
    async fn wait_for_client(&self, waiting: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            () = waiting => {}
            () = self.stopped.cancelled() => {}
        }
    }

    async fn listen(self: Arc<Self>, mut incoming: mpsc::Receiver<Incoming>) {
        let ending = loop {
            match incoming.recv().await {
                Some(Incoming::Message(Message::Response { id, outcome }, related)) => {
                    let related = if let Related::Call(id) = related { Some(id) } else { None };
                    let id = id.as_ours().or(related);
                    let caller = id.and_then(|id| self.calls.lock().get(&id)?.audience.clone());
                    if let Some(caller) = caller {
                        self.wait_for_client(caller.has_room()).await;
                    }
                    self.finish(id, outcome.map_err(CallError::Rpc));
                }
                Some(Incoming::Message(Message::Request { id, method, params }, related)) => {
                    self.on_question(id, method, params, related);
                }
                Some(Incoming::Message(Message::Notification { method, params }, related)) => {
                    self.on_notification(&method, params, related).await;
                }
                Some(Incoming::Failed(id, error)) => {
                    let is_draining = matches!(error, CallError::NotDelivered(_));
                    self.draining.fetch_or(is_draining, Ordering::Relaxed);
                    self.finish(Some(id), Err(error));
                }
                Some(Incoming::Closed(ending)) => break ending,
                None => break Ending::because("its connection closed"),
            }
        };
        let cause = format!(
            "{}. The outcome of this call is unknown; the next one starts it again.",
            ending.cause.trim_end_matches('.')
        );
        let failure = CallError::Failed(Ending { cause, ..ending.clone() }.to_string());
        self.ending.get_or_init(|| ending);
        self.stop();
        self.questions.lock().clear();
        for call in std::mem::take(&mut *self.calls.lock()).into_values() {
            call.reply.send(Err(failure.clone())).ok();
        }
        self.ended.cancel();
    }

    fn finish(&self, id: Option<u64>, outcome: Outcome) {
        let Some((id, call)) = id.and_then(|id| self.calls.lock().remove_entry(&id)) else { return };
        let OpenCall { reply, audience, progress_token, concern, .. } = call;
        let Some(concern) = concern else { return drop(reply.send(outcome)) };
        let audience = match concern {
            // A modern client's call stays open until such a task has ended.
            Concern::Creation { is_asked: true, is_modern: true } => audience,
            Concern::Creation { is_asked: true, .. } => audience.and_then(Audience::beyond_the_call),
            _ => None,
        };
        let progress = audience.zip(progress_token).map(|(audience, token)| Progress { call: id, token, audience });
        // Here and not in the caller, since the server's next message may be about the task.
        reply.send(self.tasks.on_response(concern, progress, outcome)).ok();
    }

    /// Who waits for progress on the call `id` or on its task, and under which token.
    fn progress_of(&self, id: u64) -> Option<(Arc<dyn Audience>, Box<RawValue>)> {
        if let Some(call) = self.calls.lock().get(&id) {
            return call.audience.clone().zip(call.progress_token.clone());
        }
        self.tasks.progress_of(id).map(|progress| (progress.audience, progress.token))
    }

    async fn on_notification(&self, method: &str, mut params: RawObject, related: Related) {
        let audience = match method {
            method::CANCELLED => {
                params.get::<Id>("requestId").and_then(|id| self.questions.lock().remove(id.as_json()));
                None
            }
            // Progress that comes late, or that nobody asked for, goes nowhere.
            method::PROGRESS => params.get::<Id>(meta::PROGRESS_TOKEN).and_then(|token| {
                let (audience, token) = self.progress_of(token.as_ours()?)?;
                params.set(meta::PROGRESS_TOKEN, &token);
                Some(audience)
            }),
            tasks::STATUS => self.tasks.on_status(&mut params).then(|| self.broadcast.clone()),
            // These are never asked for.
            tasks::CHANGED => None,
            method::ACKNOWLEDGED => (params.meta().get::<Id>(meta::SUBSCRIPTION))
                .and_then(|id| self.calls.lock().get(&id.as_ours()?)?.audience.clone()),
            method::LOG => Some(self.audience_of(related, |call| call.logs != Logs::Off)),
            _ if method == method::RESOURCE_UPDATED || method.ends_with("/list_changed") => {
                params.edit_meta(|meta| drop(meta.remove(meta::SUBSCRIPTION)));
                Some(self.broadcast.clone())
            }
            _ => Some(self.audience_of(related, |_| true)),
        };
        if let Some(audience) = audience {
            self.tasks.relate_for_client(&mut params, |id| self.client_tasks.has(id));
            self.wait_for_client(audience.notify(method, params)).await;
        }
    }

    fn on_question(self: &Arc<Self>, id: Id, method: String, mut params: RawObject, related: Related) {
        let mut questions = self.questions.lock();
        if method == method::PING {
            return self.send_now(Message::Response { id, outcome: Ok(RawObject::default()) });
        }
        if questions.len() >= MAX_OPEN_QUESTIONS {
            let why = format!("{MAX_OPEN_QUESTIONS} requests are already waiting for the client");
            return self.send_now(Message::Response { id, outcome: Err(RpcError::new(RpcError::INTERNAL, why)) });
        }
        let progress_tokens = params.meta().raw(meta::PROGRESS_TOKEN).map(|own| (random_token(), own.to_owned()));
        if let Some((ours, _)) = &progress_tokens {
            params.edit_meta(|meta| meta.set(meta::PROGRESS_TOKEN, ours));
        }
        self.tasks.relate_for_client(&mut params, |id| self.client_tasks.has(id));
        let peer = self.clone();
        let key = id.as_json().to_owned();
        let asking = task::spawn(async move {
            let mut outcome = peer.ask(&method, params, related).await;
            outcome.iter_mut().for_each(|answer| peer.tasks.relate_for_server(answer));
            let _answered = peer.questions.lock().remove(id.as_json());
            peer.send_now(Message::Response { id, outcome });
        });
        questions.insert(key, OpenQuestion { _asking: AbortOnDropHandle::new(asking), progress_tokens });
    }

    /// Forwards a server's request to a client.
    ///
    /// Where the transport cannot tell which call it belongs to, it may go out with the wrong one. So a call that is
    /// not waiting for its client already is preferred, and if that call ends first, another takes the question over.
    async fn ask(&self, method: &str, params: RawObject, related: Related) -> Result<RawObject, RpcError> {
        if tasks::is_method(method) {
            return self.client_tasks.answer(method, params).await;
        }
        while matches!(related, Related::Unknown)
            && let Some((id, audience, _asked)) = self.least_asked_call()
        {
            match self.client_tasks.ask(&audience, method, params.clone()).await {
                Err(error) if error.code == RpcError::METHOD_NOT_FOUND && !self.calls.lock().contains_key(&id) => {}
                answer => return answer,
            }
        }
        self.client_tasks.ask(&self.audience_of(related, |_| true), method, params).await
    }

    fn least_asked_call(&self) -> Option<(u64, Arc<dyn Audience>, Arc<()>)> {
        let calls = self.calls.lock();
        let newest_first = calls.iter().rev().filter(|(_, call)| call.interactive);
        let (id, call) = newest_first.min_by_key(|(_, call)| Arc::strong_count(&call.asked))?;
        Some((*id, call.audience.clone()?, call.asked.clone()))
    }

    /// Who receives a message. Where the transport cannot tell, the best guess is the newest call that `accepts` accepts.
    fn audience_of(&self, related: Related, accepts: impl Fn(&OpenCall) -> bool) -> Arc<dyn Audience> {
        let calls = self.calls.lock();
        let call = match related {
            Related::Call(id) => calls.get(&id),
            Related::Unknown => calls.values().rev().find(|call| call.interactive && accepts(call)),
            Related::Nothing => None,
        };
        call.and_then(|call| call.audience.clone()).unwrap_or_else(|| self.broadcast.clone())
    }
}
