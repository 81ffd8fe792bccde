//! `tools/list` and `tools/call`.

use napbox_mcp_config::ServerEntry;
use napbox_shared::mcp::front::append_text;
use napbox_shared::mcp::router::{Kind, Route, legal_name, list_result};
use napbox_shared::mcp::rpc::{RawObject, RpcError};
use napbox_shared::mcp::{Call, CallError, Client, Outcome};
use serde_json::{Map, Value};

use super::{server_tools, spill};
use crate::progress::with_progress;
use crate::tools::{self, Arguments, Tool};
use crate::workspace::calls::Reader;
use crate::{Workspace, workbench};

/// The name of every tool of napbox's own, switched on or not.
pub fn own_names() -> impl Iterator<Item = &'static str> {
    tools::names().chain(server_tools::NAMES).chain(workbench::tool_names())
}

fn enabled(workspace: &Workspace) -> Vec<&'static dyn Tool> {
    let config = workspace.provisioner().config();
    tools::enabled(config).into_iter().chain(workbench::tools(config)).collect()
}

/// A tool that an agent published never takes the place of a server's.
fn is_served(workspace: &Workspace, client: &Client, name: &str) -> bool {
    workspace.servers().router.tool_names(client).get(name).is_some()
}

pub async fn list(workspace: &Workspace, call: &Call) -> Outcome {
    let built_in = async {
        let mut entries = Vec::new();
        for tool in enabled(workspace) {
            entries.extend(tool.describe(workspace).await.map(|entry| named(tool.name(), entry)));
        }
        entries
    };
    let (mut entries, mut served) = tokio::join!(built_in, workspace.servers().router.list(&call.client, Kind::Tools));
    if server_tools::are_listed(workspace) {
        entries.extend(server_tools::describe(workspace).map(|(name, entry)| named(name, entry)));
    }
    let published = workbench::published_tools(workspace).await.into_iter();
    let published = published.filter(|(name, _)| !is_served(workspace, &call.client, name));
    entries.extend(published.map(|(name, entry)| named(&name, entry)));
    spill::withdraw_output_schemas(workspace, &mut served);
    entries.extend(served);
    list_result(call, Kind::Tools, &entries)
}

fn named(name: &str, mut entry: Value) -> RawObject {
    if let Value::Object(fields) = &mut entry {
        fields.shift_insert(0, "name".into(), name.into());
    }
    RawObject::of(&entry)
}

pub async fn call(workspace: &Workspace, call: Call, reader: Reader) -> Outcome {
    let name = call.required_text("name")?;
    let spelled = legal_name(&name);
    if let Some(tool) = enabled(workspace).into_iter().find(|tool| tool.name() == spelled) {
        return call_built_in(workspace, tool, arguments_of(tool.name(), &call)?, call, reader).await;
    }
    if workbench::is_published(workspace, &spelled) && !is_served(workspace, &call.client, &spelled) {
        let (tool, arguments) = workbench::call_of_published(&spelled, arguments_of("a published tool", &call)?);
        return call_built_in(workspace, tool, arguments, call, reader).await;
    }
    match spelled.as_str() {
        server_tools::LIST => server_tools::list(workspace, &call).await,
        server_tools::CALL => server_tools::call(workspace, call, reader).await,
        _ => forward(workspace, &find(workspace, &call.client, &name).await?, call, reader).await,
    }
}

/// The arguments of a tool of napbox's own.
pub fn arguments_of(tool: &'static str, call: &Call) -> Result<Arguments, CallError> {
    let given = call.params.raw("arguments").map_or("{}", |arguments| arguments.get());
    if !given.starts_with('{') {
        return Err(RpcError::invalid_params(format!("the `arguments` of {tool} must be an object")).into());
    }
    let fields = serde_json::from_str::<Map<_, _>>(given);
    let fields = fields.map_err(|error| CallError::Failed(format!("{tool}: cannot read the arguments: {error}")))?;
    Ok(Arguments::new(tool, fields))
}

async fn call_built_in(
    workspace: &Workspace,
    tool: &dyn Tool,
    arguments: Arguments,
    call: Call,
    reader: Reader,
) -> Outcome {
    drop(call.params);
    let working = |progress| async move { workspace.call_built_in(tool, arguments, &progress, reader).await };
    Ok(RawObject::of(&with_progress(call.audience.as_deref(), working).await))
}

/// The server's tool with this name. One that would be a disabled server's gets the reason.
pub async fn find(workspace: &Workspace, client: &Client, name: &str) -> Result<Route, CallError> {
    let found = workspace.servers().router.find(client, Kind::Tools, name).await;
    found.map_err(|error| {
        let disabled = workspace.roster().entries.iter().find_map(|entry| match entry {
            ServerEntry::Disabled { name: server, reason } if name.starts_with(&legal_name(&format!("{server}__"))) => {
                Some(CallError::Failed(format!("MCP server `{server}` is disabled: {reason}")))
            }
            _ => None,
        });
        disabled.unwrap_or(error)
    })
}

pub async fn forward(workspace: &Workspace, route: &Route, call: Call, reader: Reader) -> Outcome {
    let outcome = workspace.servers().router.call_tool(route, call).await;
    if !outcome.as_ref().is_ok_and(|result| result.raw("content").is_some()) {
        workspace.check_protected_files().await;
    }
    let mut result = outcome?;
    spill::fit(workspace, route, &mut result).await;
    if result.raw("content").is_some() {
        for notice in workspace.take_notices(reader).await.into_iter().chain(workspace.take_proxy_hints()) {
            append_text(&mut result, &notice);
        }
    }
    Ok(result)
}
