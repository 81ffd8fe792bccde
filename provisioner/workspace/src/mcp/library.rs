//! The instructions and tools for a program that calls the model itself. They are those that an MCP client gets.

use anyhow::Result;
use napbox_base::{Error, ErrorKind};
use napbox_mcp_config::Discovery;
use napbox_shared::mcp::front::{Handler, for_era};
use napbox_shared::mcp::router::Kind;
use napbox_shared::mcp::upstream::ServerState;
use napbox_shared::mcp::{Call, Client, RawObject, RpcError, method};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::McpServer;
use super::server_tools::{is_for_the_model, usable_server};
use crate::lifecycle::Purpose;

/// A tool to offer to a model. As JSON it is an entry of MCP's `tools/list`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ToolDefinition {
    /// What to call it by.
    pub name: String,
    /// What it does, for the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The JSON Schema of its arguments.
    pub input_schema: Map<String, Value>,
    /// Its other fields, such as `annotations` and `outputSchema`.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// One tool of one MCP server.
#[derive(Serialize, JsonSchema)]
pub struct ServerTool {
    /// What to call it by through napbox.
    name: String,
    /// As the server lists it, under its own name.
    definition: Map<String, Value>,
}

/// What a tool returned. As JSON it is the result of MCP's `tools/call`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ToolResult {
    /// MCP's content blocks: text, images, audio and resources.
    #[serde(default)]
    pub content: Vec<Value>,
    /// The result for programs, if the tool has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub structured_content: Option<Value>,
    /// Whether the tool failed. `content` then tells the model why.
    #[serde(default)]
    pub is_error: bool,
    /// Its other fields, such as `_meta`.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

impl ToolResult {
    /// The text blocks, joined with newlines.
    pub fn text(&self) -> String {
        self.content.iter().filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n")
    }
}

impl McpServer {
    pub async fn get_instructions(&self) -> Result<String, Error> {
        Ok(self.welcome(&Client::bare()).await.instructions)
    }

    pub async fn list_tools(&self) -> Result<Vec<ToolDefinition>, Error> {
        let listed = self.answer_in_process("tools/list", RawObject::default()).await?;
        let entries: Vec<_> = listed.objects("tools").collect();
        // One server's malformed entry must not fail the whole list.
        let read = |entry| typed(entry).inspect_err(|error| tracing::warn!("a tool is left out: {error}")).ok();
        Ok(entries.iter().filter_map(read).collect())
    }

    /// Unlike a list of all tools, it waits however long the server takes to start, and fails if that does.
    pub async fn list_tools_of(&self, server: &str) -> Result<Vec<ServerTool>, Error> {
        let (servers, client) = (&self.workspace.servers, Client::bare());
        let listing = async {
            let server_set = servers.refresh().await;
            let name = usable_server(&self.workspace, server).map_err(|error| ErrorKind::NotFound.error(error))?;
            let is_deferred = server_set.server(&name).is_some_and(|server| server.discovery == Discovery::Deferred);
            let unlisted = async || servers.router.status(&name).await.filter(|status| status.tools.is_none());
            if !is_deferred && unlisted().await.is_some() {
                // All at once, so that one wake serves here and in the workspaces that wait for this one.
                servers.router.settle(&client, Kind::Tools).await;
                if let Some(ServerState::Failed(ending)) = unlisted().await.map(|status| status.state) {
                    return Err(ErrorKind::Unavailable.error(format!("MCP server `{name}`: {ending}")));
                }
            }
            // A stored catalogue is checked when its server starts, and one that is only listed never would.
            let is_idle = servers
                .router
                .server(&name)
                .is_some_and(|server| matches!(server.state(), ServerState::Idle) && server.connector().is_relayed());
            if is_idle && !is_deferred && self.workspace.lifecycle.sandbox.awake().is_some() {
                servers.router.discover(&name, &client).await.ok();
            }
            servers.router.catalogue(&name, &client).await.map_err(|error| ErrorKind::Unavailable.error(error))?;
            let names = servers.router.tool_names(&client).await;
            let own = names.iter().filter(|(_, route)| route.server().name == name && is_for_the_model(route));
            let tools = own.filter_map(|(name, route)| {
                Some(ServerTool { name: name.to_string(), definition: typed(&route.item().entry).ok()? })
            });
            Ok(tools.collect())
        };
        self.workspace.lifecycle.interruptible(Purpose::Work, Box::pin(listing)).await?
    }

    pub async fn call_tool(&self, name: &str, arguments: Value) -> Result<ToolResult, Error> {
        let arguments = if arguments.is_null() { Map::new().into() } else { arguments };
        let params = RawObject::default().with("name", name).with("arguments", &arguments);
        let mut result = self.answer_in_process(method::CALL_TOOL, params).await?;
        // Some servers write `null` for what they leave out.
        for key in ["content", "isError"] {
            if result.raw(key).is_none() {
                result.remove(key);
            }
        }
        typed(&result).map_err(|error| ErrorKind::Other.error(format!("`{name}` gave no valid result: {error}")))
    }

    async fn answer_in_process(&self, method: &str, params: RawObject) -> Result<RawObject, Error> {
        let outcome = self.answer(Call::new(method, params, &Client::bare())).await;
        // The modern form allows whatever a server may send.
        let mut result = for_era(true, method, outcome).map_err(|error| {
            let kind = if error.code == RpcError::INVALID_PARAMS { ErrorKind::Invalid } else { ErrorKind::Other };
            kind.error(error.message)
        })?;
        if result.get::<String>("resultType").as_deref() == Some("complete") {
            result.remove("resultType");
        }
        Ok(result)
    }
}

fn typed<T: DeserializeOwned>(raw: &RawObject) -> serde_json::Result<T> {
    serde_json::from_slice(&serde_json::to_vec(raw)?)
}
