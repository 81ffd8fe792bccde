//! The tasks that a server runs for the calls of one connection: their ids, and whether they are still running.
//!
//! Their states and results stay with the server.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::mcp::tasks::{self, ID, MAX_KEPT_BYTES, RELATED};
use crate::mcp::{Audience, CallError, Client, Outcome, RawObject};
use crate::random_token;

pub const MAX_RUNNING_TASKS: usize = 256;
/// With those that have ended, of which the oldest makes way.
const MAX_TASKS: usize = 1_000;
/// A task whose state the server refuses to give so many times in a row has ended.
const MAX_REFUSALS: u8 = 3;
/// A task that waits for input keeps nothing running once no client has asked about it for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

pub struct ServerTasks {
    /// Goes before the server's ids, which another server or a later process of this one may use too.
    prefix: String,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    /// By the id with its prefix, oldest first.
    entries: IndexMap<String, Entry>,
    last_end: Option<Instant>,
}

struct Entry {
    created: Instant,
    time_to_live: Option<Duration>,
    next_poll: Instant,
    poll_interval: Duration,
    has_ended: bool,
    refusals: u8,
    waits_for_input: bool,
    /// When it last worked, or a client asked about it.
    attended: Instant,
    progress: Option<Progress>,
    tool: Option<String>,
    /// `None` in a gateway, and for a task that no client was told of.
    watcher: Option<AbortOnDropHandle<()>>,
}

/// In the handshake era, a call's progress token lasts as long as its task.
#[derive(Clone)]
pub(super) struct Progress {
    pub call: u64,
    pub token: Box<RawValue>,
    pub audience: Arc<dyn Audience>,
}

/// What a request has to do with tasks.
pub(super) enum Concern {
    /// It may start one. `is_asked` if it has the handshake era's `task`.
    Creation {
        is_asked: bool,
        is_modern: bool,
    },
    State(String),
    Result(String),
    Other(String),
}

impl Entry {
    fn is_live(&self) -> bool {
        !self.has_ended && self.time_to_live.is_none_or(|limit| self.created.elapsed() < limit)
    }

    fn is_running(&self) -> bool {
        let is_abandoned = self.waits_for_input && self.attended.elapsed() >= ABANDONED_AFTER;
        self.watcher.is_some() && self.is_live() && !is_abandoned
    }
}

impl ServerTasks {
    /// A gateway's ids have their prefix already.
    pub(super) fn new(is_relayed: bool) -> Self {
        let prefix = if is_relayed { String::new() } else { format!("{:.16}-", random_token()) };
        Self { prefix, table: Mutex::default() }
    }

    pub fn has(&self, id: &str) -> bool {
        self.table.lock().entries.contains_key(id)
    }

    pub fn ids(&self) -> Vec<String> {
        self.table.lock().entries.keys().cloned().collect()
    }

    /// The server's name for the tool that started it.
    pub fn tool_of(&self, id: &str) -> Option<String> {
        self.table.lock().entries.get(id)?.tool.clone()
    }

    /// When to ask for its state, unless a client does so first. `None` once it has ended.
    pub fn next_poll(&self, id: &str) -> Option<Instant> {
        let mut table = self.table.lock();
        let entry = table.entries.get_mut(id)?;
        // For good, since nothing watches it from here on.
        entry.has_ended = !entry.is_live();
        (!entry.has_ended).then_some(entry.next_poll)
    }

    pub fn postpone_poll(&self, id: &str) {
        self.change(id, |entry| entry.next_poll = Instant::now() + entry.poll_interval);
    }

    /// The server has refused to give its state, or has not answered.
    pub fn note_refusal(&self, id: &str) {
        self.change(id, |entry| {
            entry.refusals = entry.refusals.saturating_add(1);
            entry.has_ended |= entry.refusals >= MAX_REFUSALS;
        });
    }

    pub fn note_clients_request(&self, id: &str) {
        self.change(id, |entry| entry.attended = Instant::now());
    }

    /// Counts a task as running, until `watcher` or a client sees it end. False if too many are.
    pub fn watch(&self, id: &str, tool: Option<String>, watcher: AbortOnDropHandle<()>) -> bool {
        let entries = &mut self.table.lock().entries;
        let has_room = entries.values().filter(|entry| entry.is_running()).count() < MAX_RUNNING_TASKS;
        let Some(entry) = entries.get_mut(id) else { return true };
        entry.tool = tool.filter(|tool| tool.len() <= MAX_KEPT_BYTES);
        entry.watcher = has_room.then_some(watcher);
        has_room || entry.has_ended
    }

    pub fn forget(&self, id: &str) {
        let _entry = self.table.lock().entries.shift_remove(id);
    }

    pub(super) fn is_any_running(&self) -> bool {
        self.table.lock().entries.values().any(Entry::is_running)
    }

    /// Also those that nothing here watches.
    pub(super) fn is_any_live(&self) -> bool {
        self.table.lock().entries.values().any(Entry::is_live)
    }

    pub(super) fn has_one_ended_since(&self, since: Instant) -> bool {
        self.table.lock().last_end.is_some_and(|end| end > since)
    }

    /// Gives a request about a task the server's own id.
    pub(super) fn on_request(&self, method: &str, params: &mut RawObject, client: &Client) -> Option<Concern> {
        if !tasks::is_method(method) {
            let creation =
                || Concern::Creation { is_asked: params.raw("task").is_some(), is_modern: client.is_modern() };
            return tasks::may_create(method, params, client).then(creation);
        }
        let id: String = params.get(ID)?;
        params.set(ID, id.strip_prefix(&self.prefix)?);
        Some(match method {
            tasks::GET => Concern::State(id),
            tasks::RESULT => Concern::Result(id),
            _ => Concern::Other(id),
        })
    }

    pub(super) fn on_response(&self, concern: Concern, progress: Option<Progress>, outcome: Outcome) -> Outcome {
        if let (Concern::State(id), Err(CallError::Rpc(_))) = (&concern, &outcome) {
            self.note_refusal(id);
        }
        let mut result = outcome?;
        match concern {
            Concern::Creation { .. } if tasks::is_flat(&result) => self.add(&mut result, None)?,
            Concern::Creation { is_asked, .. } => {
                let Some(mut task) = result.object("task").filter(|_| is_asked) else { return Ok(result) };
                self.add(&mut task, progress)?;
                result.set("task", &task);
            }
            Concern::Result(id) => self.change(&id, |entry| entry.has_ended = true),
            Concern::State(id) | Concern::Other(id) if result.raw(ID).is_some() => self.note(&id, &mut result),
            Concern::State(_) | Concern::Other(_) => {}
        }
        self.relate_for_client(&mut result, |_| false);
        Ok(result)
    }

    /// Takes in a server's notification of a task's state. False if the task is not one of these.
    pub(super) fn on_status(&self, task: &mut RawObject) -> bool {
        let id = task.get::<String>(ID).map(|own| format!("{}{own}", self.prefix)).filter(|id| self.has(id));
        id.map(|id| self.note(&id, task)).is_some()
    }

    pub(super) fn progress_of(&self, call: u64) -> Option<Progress> {
        let table = self.table.lock();
        table.entries.values().filter_map(|entry| entry.progress.as_ref()).rfind(|it| it.call == call).cloned()
    }

    /// Adds the prefix to the task that a server's message is related to, unless the client runs that task.
    pub(super) fn relate_for_client(&self, message: &mut RawObject, is_clients: impl FnOnce(&str) -> bool) {
        rename_related(message, |own| (!is_clients(own)).then(|| format!("{}{own}", self.prefix)));
    }

    pub(super) fn relate_for_server(&self, message: &mut RawObject) {
        rename_related(message, |id| id.strip_prefix(&self.prefix).map(Into::into));
    }

    fn add(&self, task: &mut RawObject, progress: Option<Progress>) -> Result<(), CallError> {
        let own = task.get::<String>(ID).filter(|own| own.len() <= MAX_KEPT_BYTES).ok_or_else(|| {
            CallError::Failed(format!("it started a task without a `{ID}`, a string of up to {MAX_KEPT_BYTES} bytes"))
        })?;
        let (id, now) = (format!("{}{own}", self.prefix), Instant::now());
        let entry = Entry {
            created: now,
            time_to_live: None,
            next_poll: now,
            poll_interval: Duration::ZERO,
            has_ended: false,
            refusals: 0,
            waits_for_input: false,
            attended: now,
            progress: progress.filter(|progress| progress.token.get().len() <= MAX_KEPT_BYTES),
            tool: None,
            watcher: None,
        };
        {
            let entries = &mut self.table.lock().entries;
            if entries.len() >= MAX_TASKS {
                let ended = entries.values().position(|entry| !entry.is_live());
                let spare = ended.or_else(|| entries.values().position(|entry| !entry.is_running()));
                entries.shift_remove_index(spare.unwrap_or_default());
            }
            entries.insert(id.clone(), entry);
        }
        self.note(&id, task);
        Ok(())
    }

    /// Records the state in `task`, and gives it the `id` that clients know.
    fn note(&self, id: &str, task: &mut RawObject) {
        task.set(ID, id);
        self.change(id, |entry| {
            entry.time_to_live = tasks::time_to_live(task);
            entry.poll_interval = tasks::poll_interval(task);
            entry.next_poll = Instant::now() + entry.poll_interval;
            entry.has_ended |= tasks::is_over(task);
            entry.refusals = 0;
            if !std::mem::replace(&mut entry.waits_for_input, tasks::waits_for_input(task)) {
                entry.attended = Instant::now();
            }
        });
    }

    fn change(&self, id: &str, change: impl FnOnce(&mut Entry)) {
        let Table { entries, last_end } = &mut *self.table.lock();
        let Some(entry) = entries.get_mut(id) else { return };
        let had_ended = entry.has_ended;
        change(entry);
        if entry.has_ended && !had_ended {
            *last_end = Some(Instant::now());
        }
    }
}

fn rename_related(message: &mut RawObject, rename: impl FnOnce(&str) -> Option<String>) {
    // Most messages need not be parsed to tell.
    if message.raw("_meta").is_some_and(|meta| meta.get().contains("related-task"))
        && let Some(related) = message.meta().object(RELATED)
        && let Some(id) = related.get::<String>(ID).and_then(|id| rename(&id))
    {
        message.edit_meta(|meta| meta.set(RELATED, &related.with(ID, &id)));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_task_that_waits_for_input_is_abandoned_by_ten_silent_minutes() {
        for (status, outlasts) in [("working", true), ("input_required", false)] {
            let tasks = ServerTasks::new(true);
            tasks.add(&mut RawObject::of(&json!({ ID: "a", "status": status })), None).unwrap();
            tasks.watch("a", None, AbortOnDropHandle::new(tokio::spawn(async {})));
            advance(Duration::from_secs(599)).await;
            tasks.note("a", &mut RawObject::of(&json!({ "status": status })));
            assert!(tasks.is_any_running());
            advance(Duration::from_secs(1)).await;
            assert_eq!(tasks.is_any_running(), outlasts);
            tasks.note_clients_request("a");
            assert!(tasks.is_any_running());
        }
    }
}
