//! Takes a request about a task to the connection that started it, and watches each task until it ends.
//!
//! None of this starts a process or wakes a sandbox: a new one would not know the task.

use std::sync::{Arc, Weak};

use futures::FutureExt;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::member::Member;
use super::{Route, Router};
use crate::mcp::tasks::{self, ID};
use crate::mcp::upstream::{Connection, MAX_RUNNING_TASKS, Server};
use crate::mcp::{Call, CallError, Client, Outcome, RawObject, RpcError};
use crate::task;

const PAGE: usize = 50;
/// The last id of a page follows.
const CURSOR: &str = "after ";

impl Router {
    pub(super) async fn answer_about_tasks(&self, call: Call) -> Outcome {
        match (call.method.as_str(), call.client.is_modern()) {
            (tasks::GET | tasks::CANCEL, _) | (tasks::RESULT, false) | (tasks::UPDATE, true) => {}
            (tasks::LIST, false) => return self.list_tasks(&call).await,
            (other, _) => return Err(RpcError::method_not_found(other).into()),
        }
        tasks::check_declared(&call.client)?;
        let id = call.required_text(ID)?;
        let (member, connection) = self.find_task(&call.client, &id).ok_or_else(|| {
            RpcError::invalid_params(format!(
                "there is no task `{id:.200}` in this workspace. A task is lost when its MCP server ends, as when its \
                 sandbox sleeps or napbox restarts; call the tool again to start another."
            ))
        })?;
        member.ask_about_task(connection, &id, call).await.map_err(|error| member.name_error(error))
    }

    pub fn has_task(&self, client: &Client, id: &str) -> bool {
        self.find_task(client, id).is_some_and(|(_, connection)| connection.is_open())
    }

    /// The tool whose call became the task `id`.
    pub async fn tool_of_task(&self, client: &Client, id: &str) -> Option<Route> {
        let (member, connection) = self.find_task(client, id)?;
        let tool = connection.tasks().tool_of(id)?;
        let names = self.tool_names(client).await;
        let mut routes = names.iter().map(|(_, route)| route);
        routes.find(|route| Arc::ptr_eq(&route.member, &member) && route.item().key == tool).cloned()
    }

    /// The eras' tasks differ in form, so a client sees only those of its own.
    fn connections_of_era(&self, client: &Client) -> Vec<(Arc<Member>, Arc<Connection>)> {
        let mut found = Vec::new();
        for member in self.members() {
            found.extend(member.server.connections().into_iter().map(|connection| (member.clone(), connection)));
        }
        found.retain(|(_, connection)| connection.introduction().modern == client.is_modern());
        found
    }

    fn find_task(&self, client: &Client, id: &str) -> Option<(Arc<Member>, Arc<Connection>)> {
        self.connections_of_era(client).into_iter().find(|(_, connection)| connection.tasks().has(id))
    }

    /// A server's own list is not asked for, since a remote one may have other workspaces' tasks on it.
    async fn list_tasks(&self, call: &Call) -> Outcome {
        let cursor = call.params.get::<String>("cursor").unwrap_or_else(|| CURSOR.into());
        let after = cursor.strip_prefix(CURSOR).ok_or_else(|| {
            RpcError::invalid_params("this cursor was never issued; list the tasks again without one")
        })?;
        let mut page = Vec::new();
        for (_, connection) in self.connections_of_era(&call.client).into_iter().filter(|(_, it)| it.is_open()) {
            let later = connection.tasks().ids().into_iter().filter(|id| id.as_str() > after);
            page.extend(later.map(|id| (id, connection.clone())));
        }
        page.sort_by(|one, other| one.0.cmp(&other.0));
        let next = page.get(PAGE).map(|_| format!("{CURSOR}{}", page[PAGE - 1].0));
        let mut gets = Vec::new();
        for (id, connection) in page.into_iter().take(PAGE) {
            let client = call.client.clone();
            gets.push(async move { ask(&connection, tasks::GET, &id, &client).await }.boxed());
        }
        let mut result = tasks::listing(gets).await;
        next.inspect(|next| result.set("nextCursor", next));
        Ok(result)
    }
}

impl Member {
    /// Counts the task `id`, which a call of `tool` has started, as running. One too many is cancelled.
    pub async fn adopt_task(
        &self,
        connection: &Connection,
        id: String,
        client: Client,
        tool: Option<String>,
    ) -> Result<(), CallError> {
        let watcher = task::spawn(watch(Arc::downgrade(&self.server), id.clone(), client.clone()).map(drop));
        if connection.tasks().watch(&id, tool, AbortOnDropHandle::new(watcher)) {
            return Ok(());
        }
        connection.tasks().forget(&id);
        ask(connection, tasks::CANCEL, &id, &client).await;
        Err(CallError::Failed(format!(
            "{MAX_RUNNING_TASKS} of its tasks are running already, so it was told to cancel this one; wait for some \
             to end, or cancel them"
        )))
    }

    async fn ask_about_task(&self, mut connection: Arc<Connection>, id: &str, call: Call) -> Outcome {
        connection.tasks().note_clients_request(id);
        if !connection.is_open() && self.server.keeps_tasks_of(&connection) {
            connection = self.server.connection(&call.client).await?;
        }
        if !connection.is_open() {
            let cause = connection.ending().map_or("it was stopped", |ending| ending.cause.trim_end_matches('.'));
            return Err(RpcError::invalid_params(format!(
                "the task `{id}` was lost with the MCP server `{}`: {}. Its outcome is unknown; call the tool again \
                 to start another.",
                self.name(),
                self.server.definition().conceal(cause)
            ))
            .into());
        }
        // This one waits for the task, however long that takes.
        if call.method == tasks::RESULT {
            connection.call(call).await
        } else {
            self.call_in_time(&connection, call).await
        }
    }
}

/// A client may never come back for its task, and a server need not say when one ends.
async fn watch(server: Weak<Server>, id: String, client: Client) -> Option<()> {
    loop {
        let (due, connection) = {
            let server = server.upgrade()?;
            let connection = server.connections().into_iter().find(|connection| connection.tasks().has(&id));
            let connection = connection.filter(|it| it.is_open() || server.keeps_tasks_of(it))?;
            (connection.tasks().next_poll(&id)?, connection)
        };
        if due > Instant::now() {
            drop(connection);
            sleep_until(due).await;
        } else {
            if timeout(tasks::TIMEOUT, connection.call(tasks::request(tasks::GET, &id, &client))).await.is_err() {
                connection.tasks().note_refusal(&id);
            }
            connection.tasks().postpone_poll(&id);
        }
    }
}

async fn ask(connection: &Connection, method: &str, id: &str, client: &Client) -> Option<RawObject> {
    timeout(tasks::TIMEOUT, connection.call(tasks::request(method, id, client))).await.ok()?.ok()
}
