//! What tasks look like: those of 2025-11-25, which a request asks for, and those of the modern era's extension.

use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::rpc::MAX_FIELD_BYTES;
use super::{Call, Client, LEGACY_VERSION, RawObject, RpcError, method};

pub const EXTENSION: &str = "io.modelcontextprotocol/tasks";
/// The key in `_meta` that ties a message of the handshake era to a task.
pub const RELATED: &str = "io.modelcontextprotocol/related-task";
pub const ID: &str = "taskId";

pub const GET: &str = "tasks/get";
pub const RESULT: &str = "tasks/result";
pub const LIST: &str = "tasks/list";
pub const UPDATE: &str = "tasks/update";
pub const CANCEL: &str = "tasks/cancel";
/// A change of state, in the handshake era.
pub const STATUS: &str = "notifications/tasks/status";
/// A change of state, for a modern client that listens.
pub const CHANGED: &str = "notifications/tasks";

/// Of an id, a progress token or a tool's name that is kept for a task.
pub(super) const MAX_KEPT_BYTES: usize = 1 << 10;
/// How long napbox waits for the answer to a request of its own about a task.
pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CONCURRENT_GETS: usize = 8;

pub fn is_method(method: &str) -> bool {
    method.starts_with("tasks/")
}

/// Whether a server may answer this request with a task.
pub(super) fn may_create(method: &str, params: &RawObject, client: &Client) -> bool {
    method == method::CALL_TOOL && (params.raw("task").is_some() || client.is_modern() && client.declares_tasks())
}

/// Whether `result` is itself a task, as in the modern era.
pub(super) fn is_flat(result: &RawObject) -> bool {
    result.get::<String>("resultType").as_deref() == Some("task")
}

/// The id of the task that `result` announces, in either era's form.
pub(super) fn created_by(result: &RawObject) -> Option<String> {
    if is_flat(result) { result.get(ID) } else { result.object("task")?.get(ID) }
}

pub(super) fn is_over(task: &RawObject) -> bool {
    matches!(task.get::<String>("status").as_deref(), Some("completed" | "failed" | "cancelled"))
}

pub(super) fn waits_for_input(task: &RawObject) -> bool {
    task.get::<String>("status").as_deref() == Some("input_required")
}

/// From its creation. `None` is unlimited.
pub(super) fn time_to_live(task: &RawObject) -> Option<Duration> {
    milliseconds(task, ["ttlMs", "ttl"])
}

pub(super) fn poll_interval(task: &RawObject) -> Duration {
    let asked = milliseconds(task, ["pollIntervalMs", "pollInterval"]).unwrap_or(Duration::from_secs(1));
    asked.clamp(Duration::from_millis(250), Duration::from_secs(60))
}

fn milliseconds(task: &RawObject, keys: [&str; 2]) -> Option<Duration> {
    Duration::try_from_secs_f64(keys.iter().find_map(|key| task.get::<f64>(key))? / 1000.0).ok()
}

/// A task's standard fields, without its result or anything else of unbounded size.
pub(super) fn summary(task: &RawObject) -> RawObject {
    #[rustfmt::skip]
    const FIELDS: [&str; 9] =
        [ID, "status", "statusMessage", "createdAt", "lastUpdatedAt", "ttl", "ttlMs", "pollInterval", "pollIntervalMs"];
    let kept = task.iter().filter(|(key, value)| FIELDS.contains(key) && value.get().len() <= MAX_FIELD_BYTES);
    kept.fold(RawObject::default(), |summary, (key, value)| summary.with(key, value))
}

/// The result of `tasks/list`, from a `tasks/get` for each task. One that gives no answer is left out.
pub(super) async fn listing(gets: Vec<impl Future<Output = Option<RawObject>>>) -> RawObject {
    let mut gets = stream::iter(gets).buffered(MAX_CONCURRENT_GETS);
    let mut tasks = Vec::new();
    while let Some(task) = gets.next().await {
        tasks.extend(task.as_ref().map(summary));
    }
    RawObject::default().with("tasks", &tasks)
}

/// A request of napbox's own about the task `id`.
pub(super) fn request(method: &str, id: &str, client: &Client) -> Call {
    Call::new(method, RawObject::default().with(ID, id), client)
}

/// Adds tasks to a server's `capabilities`, in the form that `client` knows.
pub(super) fn advertise(capabilities: &mut Value, client: &Client) {
    if client.is_modern() {
        capabilities["extensions"][EXTENSION] = json!({});
    } else if client.version() >= LEGACY_VERSION {
        capabilities["tasks"] = json!({ "list": {}, "cancel": {}, "requests": { "tools": { "call": {} } } });
    }
}

/// A modern client must declare the extension in each request about a task.
pub(super) fn check_declared(client: &Client) -> Result<(), RpcError> {
    if !client.is_modern() || client.declares_tasks() {
        return Ok(());
    }
    let why = format!("this request needs `{EXTENSION}` among the `extensions` of the client's capabilities");
    let data = to_raw_value(&json!({ "requiredCapabilities": { "extensions": { EXTENSION: {} } } })).ok();
    Err(RpcError { data, ..RpcError::new(RpcError::MISSING_CAPABILITY, why) })
}
