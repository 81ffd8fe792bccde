//! Finds the server for each kind of request.

use std::sync::Arc;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::member::Member;
use super::{Kind, Route, Router, naming, no_completions, view};
use crate::json;
use crate::mcp::upstream::Subscription;
use crate::mcp::{Call, CallError, Client, Outcome, RawObject, RpcError, Transport, method, tasks};

/// The result of a list request: all of `entries` on one page.
pub fn list_result(call: &Call, kind: Kind, entries: &[RawObject]) -> Outcome {
    if call.params.get::<String>("cursor").is_some_and(|cursor| !cursor.is_empty()) {
        return Err(RpcError::invalid_params("this cursor was never issued: the list is whole without one").into());
    }
    Ok(RawObject::default().with(kind.field(), entries))
}

impl Router {
    pub async fn answer(&self, mut call: Call) -> Outcome {
        match call.method.as_str() {
            method::CALL_TOOL => {
                let route = self.find(&call.client, Kind::Tools, &call.required_text("name")?).await?;
                self.call_tool(&route, call).await
            }
            method::GET_PROMPT => {
                let route = self.find(&call.client, Kind::Prompts, &call.required_text("name")?).await?;
                call.params.set("name", &route.item().key);
                route.member.forward(call).await
            }
            method::READ_RESOURCE => {
                let uri = call.required_text("uri")?;
                self.try_servers(&call.client, &uri, |member| {
                    let call = call.clone();
                    async move { member.forward(call).await }
                })
                .await
            }
            method::COMPLETE => self.complete(call).await,
            other if tasks::is_method(other) => self.answer_about_tasks(call).boxed().await,
            other => {
                let kind = Kind::listed_by(other).ok_or_else(|| RpcError::method_not_found(other))?;
                list_result(&call, kind, &self.list(&call.client, kind).await)
            }
        }
    }

    pub async fn call_tool(&self, route: &Route, mut call: Call) -> Outcome {
        call.params.set("name", &route.item().key);
        // A modern client cannot ask for a task, so the connection runs one for it where a tool insists.
        if call.client.is_modern() {
            call.params.remove("task");
            let support = route.item().entry.raw("execution").and_then(|it| json::member(it.get(), "taskSupport"));
            if support == Some(r#""required""#) {
                call.params.set("task", &RawObject::default());
            }
        }
        if matches!(route.server().transport, Transport::Http { .. }) {
            call.tool_schema = route.item().entry.raw("inputSchema").map(ToOwned::to_owned);
        }
        route.member.forward(call).await
    }

    /// Where a tool's or prompt's name leads. For one that is not known, the servers that it may belong to are asked.
    pub async fn find(&self, client: &Client, kind: Kind, name: &str) -> Result<Route, CallError> {
        let look_up = async || match kind {
            Kind::Tools => self.tool_names(client).await.get(name).cloned(),
            _ => self.build_names(&self.sources(client).await, kind).get(name).cloned(),
        };
        if let Some(route) = look_up().await {
            return Ok(route);
        }
        let sources = self.sources(client).await;
        let has_owner = sources.iter().any(|(member, _)| naming::has_prefix_of(member.server.definition(), name));
        let mut refreshes: FuturesUnordered<_> = (sources.into_iter())
            .filter(|(member, _)| naming::may_own(member.server.definition(), name))
            .filter(|(member, known)| {
                known.is_none() || member.has_stand_in(client) || member.server.running(client).is_some()
            })
            .map(|(member, _)| async move {
                // A server that only might have the name is not blamed beside one whose prefix it has.
                let is_to_blame = !has_owner || naming::has_prefix_of(member.server.definition(), name);
                member.discover(client).await.err().filter(|_| is_to_blame).map(|error| member.name_error(error))
            })
            .collect();
        let mut failure = None;
        while let Some(error) = refreshes.next().await {
            if let Some(route) = look_up().await {
                return Ok(route);
            }
            failure = failure.or(error);
        }
        let (noun, list) = if kind == Kind::Tools { ("tool", "tools") } else { ("prompt", "prompts") };
        // Skills and servers' own instructions name tools without the prefix.
        let names = Some(self.tool_names(client).await).filter(|_| kind == Kind::Tools);
        let meant = names.iter().flat_map(|names| names.iter()).find(|(_, route)| route.item().key == name);
        let guess = meant.map(|(prefixed, _)| format!(" Did you mean {prefixed}?")).unwrap_or_default();
        let unknown = format!("Unknown {noun}: {name}.{guess} {list}/list gives the names.");
        Err(failure.unwrap_or_else(|| RpcError::invalid_params(unknown).into()))
    }

    /// Subscribes to `uri` at the server that has it, until the result is dropped.
    pub async fn subscribe(&self, client: &Client, uri: &str) -> Result<Subscription, CallError> {
        let subscribe = |member: Arc<Member>| async move {
            member.server.subscribe(uri, client).await.map_err(|error| member.name_error(error))
        };
        self.try_servers(client, uri, subscribe).await
    }

    /// Tries the servers that may have `uri` until one has it, and otherwise gives the likeliest one's error.
    async fn try_servers<T, F: Future<Output = Result<T, CallError>>>(
        &self,
        client: &Client,
        uri: &str,
        attempt: impl Fn(Arc<Member>) -> F,
    ) -> Result<T, CallError> {
        let mut first_error = None;
        for member in self.servers_for_uri(client, uri).await {
            match attempt(member).await {
                Ok(found) => return Ok(found),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error
            .unwrap_or_else(|| RpcError::resource_not_found(uri, format!("Resource not found: {uri}")).into()))
    }

    async fn servers_for_uri(&self, client: &Client, uri: &str) -> Vec<Arc<Member>> {
        let look_up = async || {
            view::servers_for_uri(&self.sources(client).await, uri, |member| member.server.running(client).is_some())
        };
        let servers = look_up().await;
        if !servers.is_empty() {
            return servers;
        }
        self.settle(client, Kind::Resources).await;
        look_up().await
    }

    async fn complete(&self, mut call: Call) -> Outcome {
        let reference = call.params.object("ref").unwrap_or_default();
        if let Some(uri) = reference.get::<String>("uri") {
            let Some(member) = self.servers_for_uri(&call.client, &uri).await.into_iter().next() else {
                return Ok(no_completions());
            };
            return member.forward(call).await;
        }
        let name: String = reference
            .get("name")
            .ok_or_else(|| RpcError::invalid_params("completion/complete needs a `ref` with a `name` or a `uri`"))?;
        let route = self.find(&call.client, Kind::Prompts, &name).await?;
        call.params.set("ref", &reference.with("name", &route.item().key));
        route.member.forward(call).await
    }
}
