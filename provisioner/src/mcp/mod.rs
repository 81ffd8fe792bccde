//! A workspace as an MCP server: its own tools and skills, merged with those of its servers.

mod context_files;
mod instructions;
pub mod library;
mod server_tools;
mod skills;
mod spill;
mod tools;

use std::sync::Arc;

use async_trait::async_trait;
use napbox_shared::mcp::front::{self, Handler, Parking, Welcome};
use napbox_shared::mcp::router::{Kind, Router, legal_name};
use napbox_shared::mcp::rpc::RpcError;
use napbox_shared::mcp::upstream::Subscription;
use napbox_shared::mcp::{Call, CallError, Client, Outcome, method};
use serde_json::json;

pub use tools::own_names as own_tool_names;

use crate::Workspace;
use crate::workspace::calls::Reader;
use crate::workspace::operation::Purpose;

struct WorkspaceHandler(Workspace, Reader);

impl Workspace {
    /// What the stdio and HTTP edges serve.
    pub(crate) fn mcp_handler(&self) -> Arc<dyn Handler> {
        Arc::new(WorkspaceHandler(self.clone(), Reader::Model))
    }
}

#[async_trait]
impl Handler for WorkspaceHandler {
    fn router(&self) -> &Router {
        &self.0.servers().router
    }

    fn parking(&self) -> &Parking {
        &self.0.servers().parking
    }

    async fn welcome(&self, client: &Client) -> Welcome {
        self.0.refresh_servers();
        let mut capabilities = front::relayed_capabilities();
        capabilities["extensions"] = json!({ "io.modelcontextprotocol/skills": { "directoryRead": true } });
        let instructions = self.0.interruptible(Purpose::Work, self.0.instructions_for(client)).await;
        Welcome { name: "napbox", instructions: instructions.unwrap_or_else(|error| error.to_string()), capabilities }
    }

    async fn answer(&self, call: Call) -> Outcome {
        self.0.refresh_servers();
        let tool = call.params.get::<String>("name").filter(|_| call.method == method::CALL_TOOL);
        match tool.map(|tool| legal_name(&tool)).as_deref() {
            // It would wait for itself.
            Some("workspace_reset") => self.dispatch(call).await,
            Some("workspace_status") => self.guarded(Purpose::Status, self.dispatch(call)).await,
            _ => self.guarded(Purpose::Work, self.dispatch(call)).await,
        }
    }

    async fn subscribe(&self, client: &Client, uri: &str) -> Result<Subscription, CallError> {
        self.guarded(Purpose::Work, self.subscribe_at_server(client, uri)).await
    }
}

impl WorkspaceHandler {
    async fn guarded<T>(
        &self,
        purpose: Purpose,
        work: impl Future<Output = Result<T, CallError>>,
    ) -> Result<T, CallError> {
        self.0.interruptible(purpose, Box::pin(work)).await.map_err(|error| CallError::Failed(error.to_string()))?
    }

    async fn dispatch(&self, call: Call) -> Outcome {
        self.0.servers().note_client(&call.client);
        match call.method.as_str() {
            method::CALL_TOOL => self.call_on_record(call).await,
            other if Kind::listed_by(other) == Some(Kind::Tools) => tools::list(&self.0, &call).await,
            _ => skills::answer(&self.0, call).await,
        }
    }

    async fn call_on_record(&self, call: Call) -> Outcome {
        // Programs poll the status, and would crowd out the rest.
        let name = call.params.get::<String>("name").filter(|name| name != "workspace_status");
        let arguments = call.params.raw("arguments").map_or("{}", |arguments| arguments.get());
        let event = name.map(|name| self.0.begin_call(&name, arguments));
        let outcome = tools::call(&self.0, call, self.1).await;
        if let Some(event) = event {
            event.finish(outcome.as_ref().is_ok_and(|result| result.get("isError") != Some(true)));
        }
        outcome
    }

    async fn subscribe_at_server(&self, client: &Client, uri: &str) -> Result<Subscription, CallError> {
        if skills::is_served_here(&self.0, uri).await {
            return Err(RpcError::invalid_params(format!(
                "{uri} sends no updates; each read gives its present content"
            ))
            .into());
        }
        self.0.refresh_servers();
        self.router().subscribe(client, uri).await
    }
}
