//! Forwards one call to its server: starts the server, reports progress meanwhile, and enforces the timeout.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::timeout;

use super::Kind;
use super::member::Member;
use crate::mcp::upstream::Connection;
use crate::mcp::{Audience, Call, CallError, Outcome, RawObject, RpcError, Transport, headers, meta, method, tasks};

impl Member {
    /// Sends `call`, whose names are the server's own.
    pub async fn forward(self: &Arc<Self>, call: Call) -> Outcome {
        let _in_flight = self.in_flight.token();
        // An HTTP server may have forgotten its session, and says so without running the call.
        let again = matches!(self.server.definition().transport, Transport::Http { .. }).then(|| call.clone());
        let outcome = match (self.attempt(call).await, again) {
            (Err(CallError::NotDelivered(_)), Some(call)) => self.attempt(call).await,
            (Err(CallError::Rpc(refusal)), Some(call)) if refusal.code == headers::MISMATCH => {
                match self.with_changed_schema(call).await {
                    Some(call) => self.attempt(call).await,
                    None => Err(refusal.into()),
                }
            }
            (outcome, _) => outcome,
        };
        outcome.map_err(|error| self.name_error(error))
    }

    /// `call` with the tool's current schema, if that differs: a stored one may map other arguments to headers.
    async fn with_changed_schema(self: &Arc<Self>, mut call: Call) -> Option<Call> {
        let used = call.tool_schema.take()?;
        let name = call.params.get::<String>("name")?;
        let catalogue = self.discover(&call.client).await.ok()?;
        let tool = catalogue.list(Kind::Tools).iter().find(|tool| tool.key == name)?;
        let current = tool.entry.raw("inputSchema").filter(|schema| schema.get() != used.get())?;
        Some(Call { tool_schema: Some(current.to_owned()), ..call })
    }

    /// Prefixes a failure with the server's name. The server's own JSON-RPC errors pass unchanged.
    pub fn name_error(&self, error: CallError) -> CallError {
        match error {
            CallError::Rpc(_) => error,
            failure => CallError::Failed(format!(
                "MCP server `{}`: {}",
                self.name(),
                self.server.definition().conceal(failure)
            )),
        }
    }

    async fn attempt(self: &Arc<Self>, call: Call) -> Outcome {
        let connection = self.connect_for(&call).await?;
        self.verify(&call.client, &connection);
        if call.method == method::COMPLETE && !connection.introduction().offers("completions") {
            // Servers from before that capability existed complete all the same.
            return connection.call(call).await.or_else(|_| Ok(no_completions()));
        }
        let may_create_task = tasks::may_create(&call.method, &call.params, &call.client);
        let origin = may_create_task.then(|| (call.client.clone(), call.params.get("name")));
        let result = self.call_in_time(&connection, call).await?;
        match origin.and_then(|origin| Some((origin, tasks::created_by(&result)?))) {
            Some(((client, tool), id)) => {
                Box::pin(self.adopt_task(&connection, id, client, tool)).await.map(|()| result)
            }
            None => Ok(result),
        }
    }

    pub async fn call_in_time(&self, connection: &Connection, call: Call) -> Outcome {
        match self.server.definition().call_timeout {
            Some(limit) => call_within(connection, call, limit).await,
            None => connection.call(call).await,
        }
    }

    async fn connect_for(&self, call: &Call) -> Result<Arc<Connection>, CallError> {
        let mut connecting = pin!(async {
            self.server.connector().prepare(call).await?;
            self.server.connection(&call.client).await
        });
        let mut seconds = 0;
        loop {
            if let Ok(connected) = timeout(Duration::from_secs(1), &mut connecting).await {
                let connection = connected?;
                self.server.connector().begin(call).await;
                return Ok(connection);
            }
            seconds += 1;
            let message = format!("Starting the MCP server {} ({seconds} s)", self.server.definition().name);
            // Small enough to stay below the server's own progress, which must rise from here.
            let progress = json!({ "progress": f64::from(seconds) / 1e6, "message": message });
            if let Some(audience) = &call.audience {
                audience.notify(method::PROGRESS, RawObject::of(&progress)).await;
            }
        }
    }
}

/// The result of `completion/complete` where there is nothing to suggest.
pub fn no_completions() -> RawObject {
    RawObject::default().with("completion", &json!({ "values": [] }))
}

/// Fails a call after `limit` without progress. Time that the client takes over a question does not count.
async fn call_within(connection: &Connection, mut call: Call, limit: Duration) -> Outcome {
    let (open_questions, mut activity) = watch::channel(0);
    let watchdog = Arc::new(Watchdog { caller: call.audience.take(), open_questions });
    call.audience = Some(watchdog.clone());
    if call.params.meta().raw(meta::PROGRESS_TOKEN).is_none() {
        call.params.edit_meta(|meta| meta.set(meta::PROGRESS_TOKEN, &0));
    }
    let silence = async { while timeout(limit, activity.changed()).await.is_ok() || *activity.borrow() > 0 {} };
    tokio::select! {
        outcome = connection.call(call) => outcome,
        () = silence => Err(CallError::Failed(format!(
            "the call timed out after {limit:?} without progress and was cancelled; its outcome is unknown. \
             If it needs longer, raise the server's `timeout`."
        ))),
    }
}

struct Watchdog {
    caller: Option<Arc<dyn Audience>>,
    open_questions: watch::Sender<usize>,
}

#[async_trait]
impl Audience for Watchdog {
    async fn notify(&self, method: &str, params: RawObject) {
        if method == method::PROGRESS {
            self.open_questions.send_modify(|_| {});
        }
        if let Some(caller) = &self.caller {
            caller.notify(method, params).await;
        }
    }

    async fn has_room(&self) {
        if let Some(caller) = &self.caller {
            caller.has_room().await;
        }
    }

    async fn ask(&self, method: &str, params: RawObject) -> Result<RawObject, RpcError> {
        self.open_questions.send_modify(|open| *open += 1);
        scopeguard::defer!(self.open_questions.send_modify(|open| *open -= 1));
        self.caller.as_ref().ok_or_else(|| RpcError::nobody_to_ask(method))?.ask(method, params).await
    }

    fn beyond_the_call(self: Arc<Self>) -> Option<Arc<dyn Audience>> {
        self.caller.clone()?.beyond_the_call()
    }
}
