//! One call from the client's side, and the bridge between the eras' two ways of asking it for input.
//!
//! A server of the handshake era sends requests; a modern one answers `input_required` and is called again. Either
//! may meet either kind of client.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::{mpsc, oneshot};

use super::later::Later;
use super::parking::{Question, Suspended};
use super::{Handler, Outlet, Session};
use crate::mcp::{Audience, Call, CallError, Client, Logs, Message, Outcome, RawObject, RpcError, meta, method, tasks};

/// A server that still wants input after this many rounds is not going to finish.
const MAX_ROUNDS: usize = 64;
const MAX_INPUTS: usize = 256;

/// Answers a client of the handshake era, asking it for whatever input the server needs.
pub async fn with_requests(session: &Arc<Session>, mut call: Call, outlet: &Outlet) -> Outcome {
    let caller = Arc::new(Caller::new(&call, outlet, Asking::Directly(session.clone())));
    call.audience = Some(caller.clone());
    for _ in 0..MAX_ROUNDS {
        let result = session.handler.answer(call.clone()).await.map_err(|error| match error {
            CallError::Rpc(_) => error,
            // A client that waits for a task could not read this as a tool's result.
            failure if call.params.raw("task").is_some() => {
                RpcError::new(RpcError::INTERNAL, failure.to_string()).into()
            }
            failure => failure,
        })?;
        if result.get::<String>("resultType").as_deref() != Some("input_required") {
            return Ok(result);
        }
        let requests = result.object("inputRequests").unwrap_or_default();
        if requests.len() > MAX_INPUTS {
            return Err(CallError::Failed(format!("the MCP server asked for over {MAX_INPUTS} inputs at once")));
        }
        let answers = try_join_all(requests.iter().map(|(key, request)| answer_input(&caller, key, request))).await?;
        call.params.remove("inputResponses");
        call.params.remove("requestState");
        if !answers.is_empty() {
            let responses = answers.iter().fold(RawObject::default(), |all, (key, answer)| all.with(key, answer));
            call.params.set("inputResponses", &responses);
        }
        if let Some(state) = result.raw("requestState") {
            call.params.set("requestState", state);
        }
    }
    Err(CallError::Failed(format!("the MCP server still asked for input after {MAX_ROUNDS} rounds")))
}

async fn answer_input<'a>(
    caller: &Caller,
    key: &'a str,
    request: &RawValue,
) -> Result<(&'a str, RawObject), CallError> {
    let request: RawObject = serde_json::from_str(request.get()).unwrap_or_default();
    let method: String = request.get("method").unwrap_or_default();
    let mut params = request.object("params").unwrap_or_default();
    // The handshake era requires an id here, and the modern one has none.
    if params.get::<String>("mode").as_deref() == Some("url") && params.raw("elicitationId").is_none() {
        params.set("elicitationId", &crate::random_token());
    }
    match caller.ask(&method, params).await {
        Ok(answer) => Ok((key, answer)),
        Err(error) => Err(CallError::Failed(format!("the MCP server needs the client to answer {method}: {error}"))),
    }
}

/// Answers a modern client. If the server sends a request, the call is parked until the client comes back.
pub async fn with_round_trips(handler: &Arc<dyn Handler>, mut call: Call, outlet: &Outlet) -> Outcome {
    let mut suspended = match handler.parking().resume(&call)? {
        Some(suspended) => {
            suspended.caller.attach(&call, outlet);
            suspended
        }
        None => {
            let (questions, asked) = mpsc::unbounded_channel();
            let asking = if method::is_interactive(&call.method) { Asking::OnRetry(questions) } else { Asking::Never };
            let caller = Arc::new(Caller::new(&call, outlet, asking));
            call.audience = Some(caller.clone());
            Suspended::new(handler.clone(), call, caller, asked)
        }
    };
    if let Some(outcome) = suspended.run().await {
        return outcome;
    }
    suspended.caller.request.lock().take();
    handler.parking().park(suspended)
}

/// The client, as the audience of one call.
pub struct Caller {
    client: Client,
    asking: Asking,
    /// `None` while the call is parked.
    request: Mutex<Option<OpenRequest>>,
}

enum Asking {
    Directly(Arc<Session>),
    OnRetry(mpsc::UnboundedSender<Question>),
    Never,
}

/// The request that the client is waiting on.
struct OpenRequest {
    outlet: Outlet,
    logs: Logs,
    progress_token: Option<Box<RawValue>>,
    last_progress: Option<f64>,
}

impl Caller {
    fn new(call: &Call, outlet: &Outlet, asking: Asking) -> Self {
        let caller = Self { client: call.client.clone(), asking, request: Mutex::default() };
        caller.attach(call, outlet);
        caller
    }

    fn attach(&self, call: &Call, outlet: &Outlet) {
        let progress_token = call.params.meta().raw(meta::PROGRESS_TOKEN).map(ToOwned::to_owned);
        *self.request.lock() =
            Some(OpenRequest { outlet: outlet.clone(), logs: call.logs, progress_token, last_progress: None });
    }

    /// Where a notification goes, if the client wants it.
    fn address(&self, method: &str, params: &mut RawObject) -> Option<Outlet> {
        let mut request = self.request.lock();
        let request = request.as_mut()?;
        if method == method::LOG && !request.logs.admits(params.get("level")) {
            return None;
        }
        if method == method::PROGRESS {
            params.set(meta::PROGRESS_TOKEN, request.progress_token.as_ref()?);
            let mut progress: f64 = params.get("progress")?;
            // Progress must rise, and dropping what does not would lose its message and let the client time out.
            if let Some(last) = request.last_progress.filter(|last| progress <= *last) {
                progress = (last + 1e-6).max(last.next_up());
                params.set("progress", &progress);
            }
            request.last_progress = Some(progress);
        }
        Some(request.outlet.clone())
    }
}

#[async_trait]
impl Audience for Caller {
    async fn notify(&self, method: &str, mut params: RawObject) {
        if let Some(outlet) = self.address(method, &mut params) {
            outlet.send(Message::notification(method, params)).await;
        }
    }

    async fn has_room(&self) {
        let outlet = self.request.lock().as_ref().map(|request| request.outlet.clone());
        if let Some(outlet) = outlet {
            outlet.has_room().await;
        }
    }

    async fn ask(&self, method: &str, params: RawObject) -> Result<RawObject, RpcError> {
        let nobody = || RpcError::nobody_to_ask(method);
        match &self.asking {
            Asking::Directly(session) => {
                let outlet = self.request.lock().as_ref().map(|request| request.outlet.clone());
                session.ask_through(&outlet.ok_or_else(nobody)?, method, params).await
            }
            Asking::OnRetry(questions) if self.client.can_answer(method) => {
                let (answer, answered) = oneshot::channel();
                questions.send(Question { method: method.into(), params, answer }).map_err(|_| nobody())?;
                answered.await.map_err(|_| nobody())
            }
            Asking::OnRetry(_) | Asking::Never => Err(nobody()),
        }
    }

    fn beyond_the_call(self: Arc<Self>) -> Option<Arc<dyn Audience>> {
        let Asking::Directly(session) = &self.asking else { return None };
        let token = self.request.lock().as_ref()?.progress_token.clone();
        let progress_token = token.filter(|token| token.get().len() <= tasks::MAX_KEPT_BYTES);
        let call = Some(Arc::downgrade(&self) as _);
        Some(Arc::new(Later { session: Arc::downgrade(session), call, progress_token }))
    }
}
