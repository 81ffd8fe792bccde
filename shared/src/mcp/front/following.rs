//! Tells a modern client that listens of each change in its tasks. They are polled, since a server need not announce any.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Handler;
use crate::mcp::tasks::{self, ID};
use crate::mcp::{CallError, Client, RawObject, RpcError};
use crate::sha256_hex;

struct Followed {
    id: String,
    summary: RawObject,
    /// The digest of the state that the client has.
    told: String,
}

/// Returns once the client has heard of the end of each. `tell` gives false if it could not be told.
pub async fn follow<F: Future<Output = bool>>(
    handler: &dyn Handler,
    client: &Client,
    ids: Vec<String>,
    tell: impl Fn(RawObject) -> F,
) {
    let begin = |id: String| Followed { summary: RawObject::default().with(ID, &id), id, told: String::new() };
    let mut open: Vec<_> = ids.into_iter().map(begin).collect();
    while !open.is_empty() {
        let mut pause = Duration::MAX;
        // One at a time, since each state may hold a large result.
        for mut followed in std::mem::take(&mut open) {
            if let Some(task) = state_of(handler, client, &followed).await {
                followed.summary = tasks::summary(&task);
                let digest = sha256_hex(serde_json::to_string(&task).unwrap_or_default());
                if digest != followed.told && tell(task).await {
                    followed.told = digest;
                    if tasks::is_over(&followed.summary) {
                        continue;
                    }
                }
            }
            pause = pause.min(tasks::poll_interval(&followed.summary));
            open.push(followed);
        }
        if !open.is_empty() {
            sleep(pause).await;
        }
    }
}

/// A task that is lost has failed, or its client would wait for ever.
async fn state_of(handler: &dyn Handler, client: &Client, followed: &Followed) -> Option<RawObject> {
    match timeout(tasks::TIMEOUT, handler.answer(tasks::request(tasks::GET, &followed.id, client))).await.ok()? {
        Ok(mut task) => {
            task.remove("resultType");
            Some(task)
        }
        Err(CallError::Rpc(error)) if error.code == RpcError::INVALID_PARAMS => {
            let task = followed.summary.clone().with("status", "failed");
            Some(task.with("statusMessage", &error.message).with("error", &error))
        }
        Err(_) => None,
    }
}
