//! The tasks that clients of the handshake era run for one server, which asked for sampling or elicitation as a task.
//!
//! To a client all servers are one. So each is held to its own tasks here.

use std::sync::Arc;

use futures::FutureExt;
use indexmap::IndexMap;
use parking_lot::Mutex;

use crate::mcp::tasks::{self, ID, MAX_KEPT_BYTES};
use crate::mcp::{Audience, RawObject, RpcError};

/// The oldest makes way.
const MAX_TASKS: usize = 256;

/// Who runs each, by its id.
#[derive(Default)]
pub(super) struct ClientTasks(Mutex<IndexMap<String, Arc<dyn Audience>>>);

impl ClientTasks {
    pub fn has(&self, id: &str) -> bool {
        self.0.lock().contains_key(id)
    }

    /// Passes on a server's request, and notes the task if the answer is one.
    pub async fn ask(
        &self,
        client: &Arc<dyn Audience>,
        method: &str,
        params: RawObject,
    ) -> Result<RawObject, RpcError> {
        let runner = params.raw("task").and_then(|_| client.clone().beyond_the_call());
        let answer = client.ask(method, params).await?;
        if let Some(runner) = runner
            && let Some(id) = tasks::created_by(&answer).filter(|id| id.len() <= MAX_KEPT_BYTES)
        {
            let mut runners = self.0.lock();
            runners.insert(id, runner);
            if runners.len() > MAX_TASKS {
                runners.shift_remove_index(0);
            }
        }
        Ok(answer)
    }

    /// Answers a server's request about these tasks.
    pub async fn answer(&self, method: &str, params: RawObject) -> Result<RawObject, RpcError> {
        if method == tasks::LIST {
            let get = |(id, runner): (String, Arc<dyn Audience>)| {
                async move { runner.ask(tasks::GET, RawObject::default().with(ID, &id)).await.ok() }.boxed()
            };
            let gets = self.0.lock().clone().into_iter().map(get).collect();
            return Ok(tasks::listing(gets).await);
        }
        let id: String = params.get(ID).unwrap_or_default();
        let runner = self.0.lock().get(&id).cloned();
        let unknown = || RpcError::invalid_params(format!("no client runs a task `{id:.200}` for this server"));
        runner.ok_or_else(unknown)?.ask(method, params).await
    }
}
