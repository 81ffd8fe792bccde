//! Calls that stay open at their server until a modern client retries with the requested input.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::Handler;
use super::exchange::Caller;
use crate::mcp::{Call, CallError, Outcome, RawObject, RpcError};
use crate::random_token;
use crate::task;

/// Long enough for a person to fill in a form.
const EXPIRY: Duration = Duration::from_secs(600);
const MAX_PARKED: usize = 256;

/// The parked calls of one handler, by their `requestState`.
#[derive(Default)]
pub struct Parking(Arc<Mutex<HashMap<String, Parked>>>);

struct Parked {
    call: Suspended,
    _expiry: AbortOnDropHandle<()>,
}

pub(super) struct Question {
    pub method: String,
    pub params: RawObject,
    pub answer: oneshot::Sender<RawObject>,
}

/// A call that can be suspended and resumed. Dropping it cancels it.
pub(super) struct Suspended {
    pub caller: Arc<Caller>,
    subject: Subject,
    outcome: BoxFuture<'static, Outcome>,
    asked: mpsc::UnboundedReceiver<Question>,
    /// The questions without an answer, by their keys in `inputRequests`.
    open: Vec<(String, Question)>,
    questions_so_far: usize,
}

/// The method, and the tool, prompt or resource.
type Subject = (String, Option<String>);

fn subject_of(call: &Call) -> Subject {
    (call.method.clone(), call.params.get("name").or_else(|| call.params.get("uri")))
}

impl Suspended {
    pub fn new(
        handler: Arc<dyn Handler>,
        call: Call,
        caller: Arc<Caller>,
        asked: mpsc::UnboundedReceiver<Question>,
    ) -> Self {
        let subject = subject_of(&call);
        let outcome = Box::pin(async move { handler.answer(call).await });
        Self { caller, subject, outcome, asked, open: Vec::new(), questions_so_far: 0 }
    }

    /// Runs until the call ends, or (`None`) until it needs the client.
    pub async fn run(&mut self) -> Option<Outcome> {
        self.open.retain(|(_, question)| !question.answer.is_closed());
        if self.open.is_empty() {
            tokio::select! {
                biased;
                outcome = &mut self.outcome => return Some(outcome),
                Some(question) = self.asked.recv() => self.note(question),
            }
        }
        while let Ok(question) = self.asked.try_recv() {
            self.note(question);
        }
        None
    }

    fn note(&mut self, question: Question) {
        self.questions_so_far += 1;
        self.open.push((format!("input-{}", self.questions_so_far), question));
    }
}

impl Parking {
    /// Keeps `call`, and gives the result that asks the client for its input.
    pub(super) fn park(&self, call: Suspended) -> Outcome {
        let mut parked = self.0.lock();
        if parked.len() >= MAX_PARKED {
            return Err(CallError::Failed(format!(
                "{MAX_PARKED} calls are already waiting for input; answer those first"
            )));
        }
        let requests = call.open.iter().fold(RawObject::default(), |requests, (key, question)| {
            requests.with(key, &RawObject::of(&json!({ "method": question.method })).with("params", &question.params))
        });
        let state = random_token();
        let all = Arc::downgrade(&self.0);
        let expired = state.clone();
        let expiry = task::spawn(async move {
            tokio::time::sleep(EXPIRY).await;
            drop(all.upgrade().map(|all| all.lock().remove(&expired)));
        });
        let result = RawObject::default().with("resultType", "input_required").with("inputRequests", &requests);
        let result = result.with("requestState", &state);
        parked.insert(state, Parked { call, _expiry: AbortOnDropHandle::new(expiry) });
        Ok(result)
    }

    /// The parked call that `retry` continues, with its answers handed over. A state that is not ours is a server's.
    pub(super) fn resume(&self, retry: &Call) -> Result<Option<Suspended>, RpcError> {
        let Some(state) = retry.params.get::<String>("requestState") else { return Ok(None) };
        let mut parked = self.0.lock();
        if parked.get(&state).is_some_and(|parked| parked.call.subject != subject_of(retry)) {
            return Err(RpcError::invalid_params("this `requestState` belongs to another call"));
        }
        let Some(Parked { mut call, .. }) = parked.remove(&state) else { return Ok(None) };
        let responses = retry.params.object("inputResponses").unwrap_or_default();
        for (key, question) in std::mem::take(&mut call.open) {
            match responses.object(&key) {
                Some(response) => drop(question.answer.send(response)),
                None => call.open.push((key, question)),
            }
        }
        Ok(Some(call))
    }
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;

    use super::super::exchange::with_round_trips;
    use super::super::{Outlet, Welcome};
    use super::*;
    use crate::mcp::router::Router;
    use crate::mcp::{Client, method};

    /// Answers with its client's roots, and like a server of the handshake era knows no `requestState`.
    #[derive(Default)]
    struct Asker(Router, Parking);

    #[async_trait]
    impl Handler for Asker {
        fn router(&self) -> &Router {
            &self.0
        }

        fn parking(&self) -> &Parking {
            &self.1
        }

        async fn welcome(&self, _: &Client) -> Welcome {
            std::future::pending().await
        }

        async fn answer(&self, call: Call) -> Outcome {
            if call.params.raw("requestState").is_some() {
                return Err(RpcError::invalid_params("unknown").into());
            }
            Ok(call.audience.unwrap().ask("roots/list", RawObject::default()).await?)
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_waits_ten_minutes_for_its_input() {
        let handler: Arc<dyn Handler> = Arc::new(Asker::default());
        let client = Client::new("2026-07-28", serde_json::from_str(r#"{"roots": {}}"#).unwrap());
        let (outlet, _messages) = Outlet::new(None);
        let call = |params| with_round_trips(&handler, Call::new(method::CALL_TOOL, params, &client), &outlet);
        for (milliseconds, is_answered) in [(599_999, true), (600_001, false)] {
            let state: String = call(RawObject::default()).await.unwrap().get("requestState").unwrap();
            tokio::time::sleep(Duration::from_millis(milliseconds)).await;
            let retry = json!({ "requestState": state, "inputResponses": { "input-1": { "roots": [] } } });
            let outcome = call(RawObject::of(&retry)).await;
            assert_eq!(outcome.ok(), is_answered.then(|| RawObject::of(&json!({ "roots": [] }))));
        }
    }
}
