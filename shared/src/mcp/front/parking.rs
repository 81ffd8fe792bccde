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
