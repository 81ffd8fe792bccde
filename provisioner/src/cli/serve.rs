//! `napbox serve`.

use std::process::ExitCode;

use anyhow::Result;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ErrorData, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, ServiceExt};

use crate::progress::Progress;
use crate::tools::{Arguments, CORE};
use crate::{Config, Provisioner, Workspace};

pub async fn run(config: Config) -> Result<ExitCode> {
    let id = config.workspace.id.clone();
    let workspace = Provisioner::new(config).workspace(id);
    if let Ok(service) = Handler(workspace.clone()).serve(rmcp::transport::stdio()).await {
        service.waiting().await?;
    }
    workspace.close().await;
    Ok(ExitCode::SUCCESS)
}

struct Handler(Workspace);

fn convert<T: serde::de::DeserializeOwned>(value: impl serde::Serialize) -> Result<T, ErrorData> {
    serde_json::to_value(value)
        .and_then(serde_json::from_value)
        .map_err(|error| ErrorData::internal_error(error.to_string(), None))
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let mut tools = Vec::new();
        for tool in CORE {
            if let Some(mut entry) = tool.describe(&self.0).await {
                entry["name"] = tool.name().into();
                tools.push(entry);
            }
        }
        convert(serde_json::json!({ "tools": tools }))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let tool = CORE.iter().find(|tool| tool.name() == request.name);
        let tool = *tool.ok_or_else(|| ErrorData::invalid_params("unknown tool", None))?;
        let arguments = Arguments::new(tool.name(), request.arguments.unwrap_or_default());
        let output = context
            .ct
            .run_until_cancelled(self.0.call_built_in(tool, arguments, &Progress::default()))
            .await;
        convert::<CallToolResult>(output).map(Into::into)
    }
}
