//! `mcp_tools` and `mcp_call`, which list and call any server's tools, for clients that list tools only once.

use anyhow::{Context, Result, bail};
use napbox_base::first_chars;
use napbox_config::Toolset;
use napbox_mcp_config::ServerEntry;
use napbox_shared::mcp::router::{Kind, Route};
use napbox_shared::mcp::{Call, CallError, Client, Outcome, RawObject};
use napbox_shared::{ServerName, json};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::tools::{arguments_of, find, forward};
use crate::tool::{SERVER_TOOLS, listed_schema};
use crate::{Arguments, Effect, Entry, Reader, ServerSet, ToolOutput, Workspace};

pub const LIST: &str = SERVER_TOOLS[0];
pub const CALL: &str = SERVER_TOOLS[1];

/// Once the schemas exceed this size, further tools are listed with only a name and a summary.
const SCHEMA_BUDGET_BYTES: usize = 24 << 10;
const MAX_LISTED: usize = 200;
const SUMMARY_CHARACTERS: usize = 160;

#[derive(Deserialize, JsonSchema)]
struct Search {
    /// Only this server's tools, and its instructions
    server: Option<String>,
    /// Words to look for in names and descriptions
    query: Option<String>,
}

/// The two tools are listed if there are servers, or if the agent can add one after its client has listed the tools.
pub fn are_listed(workspace: &Workspace) -> bool {
    let config = workspace.config();
    let has_servers = !config.servers.is_empty() || !workspace.servers.current().entries.is_empty();
    let are_needed = config.toolsets.contains(&Toolset::Core) || !config.workspace.lists_server_tools;
    config.toolsets.contains(&Toolset::Manage) || (has_servers && are_needed)
}

pub fn describe(workspace: &Workspace) -> [Value; 2] {
    let mut servers = names_of(&workspace.servers.current());
    servers.truncate(servers.floor_char_boundary(1000));
    let list = json!({
        "name": LIST,
        "description": format!(
            "List the tools of the MCP servers, with their arguments, including those that are missing from your own \
             tool list. Name a `server` to start it if its tools are not known yet. Servers: {servers}."
        ),
        "inputSchema": listed_schema::<Search>(),
        "annotations": Effect::AsksServers.annotations(),
    });
    // Its arguments stay raw, so no struct describes them.
    let call = json!({
        "name": CALL,
        "description": "Call a tool that mcp_tools listed. If the tool is in your own tool list, call it directly instead.",
        "inputSchema": { "type": "object", "required": ["name"], "properties": {
            "name": { "type": "string", "description": "As mcp_tools gave it" },
            "arguments": { "type": "object", "additionalProperties": true, "description": "The tool's arguments" },
        } },
        "annotations": Effect::RunsCode.annotations(),
    });
    [list, call]
}

pub async fn list(workspace: &Workspace, call: &Call) -> Outcome {
    let listed = search(workspace, &call.client, arguments_of(LIST, call)?).await;
    Ok(RawObject::of(&listed.unwrap_or_else(|error| ToolOutput::failure(&error))))
}

async fn search(workspace: &Workspace, client: &Client, arguments: Arguments) -> Result<ToolOutput> {
    let Search { server, query } = arguments.parse()?;
    let server = server.filter(|server| !server.is_empty());
    let query = query.unwrap_or_default().to_lowercase();
    let router = &workspace.servers.router;
    let server = server.map(|name| usable_server(workspace, &name)).transpose()?;
    let mut instructions = None;
    match &server {
        Some(name) => instructions = router.catalogue(name, client).await?.instructions.clone(),
        None => router.settle(client, Kind::Tools).await,
    }

    let names = router.tool_names(client).await;
    let wanted =
        |route: &Route| is_for_the_model(route) && server.as_ref().is_none_or(|name| route.server().name == *name);
    let candidates = names.iter().filter(|(_, route)| wanted(route));
    let mut found: Vec<_> =
        candidates.filter_map(|(name, route)| Some((score(&query, name, route)?, name, route))).collect();
    found.sort_by_key(|(score, ..)| std::cmp::Reverse(*score));
    let mut room = SCHEMA_BUDGET_BYTES;
    let tools: Vec<_> =
        found.iter().take(MAX_LISTED).map(|(_, name, route)| entry_within(&mut room, name, route)).collect();

    let mut result = json!({ "tools": tools, "total": found.len() });
    if tools.len() < found.len() || tools.iter().any(|tool| tool.get("inputSchema").is_none()) {
        result["note"] = "Not all of them are shown in full; narrow the list with `server` or `query`.".into();
    }
    if let Some(instructions) = instructions {
        result["instructions"] = instructions.as_ref().into();
    }
    let mut unlisted = workspace.servers.reports().await;
    unlisted.retain(|report| server.is_none() && report.tools.is_none());
    if !unlisted.is_empty() {
        result["servers_not_listed"] = json!(unlisted);
    }
    Ok(ToolOutput::json(result))
}

fn names_of(server_set: &ServerSet) -> String {
    let names: Vec<_> = server_set.entries.iter().map(|entry| entry.name().as_str()).collect();
    if names.is_empty() { "none yet".into() } else { names.join(", ") }
}

pub fn usable_server(workspace: &Workspace, name: &str) -> Result<ServerName> {
    let server_set = workspace.servers.current();
    let unknown = || format!("there is no MCP server `{name}`; the servers are: {}", names_of(&server_set));
    let entry = server_set.entry(name).with_context(unknown)?;
    if let ServerEntry::Disabled { reason, .. } = entry {
        bail!("MCP server `{name}` is disabled: {reason}");
    }
    Ok(entry.name().clone())
}

/// An MCP App may have tools that only its own page is to call.
pub fn is_for_the_model(route: &Route) -> bool {
    let visibility = route.item().entry.meta().object("ui").and_then(|ui| ui.get::<Vec<String>>("visibility"));
    visibility.is_none_or(|callers| callers.iter().any(|caller| caller == "model"))
}

/// `None` if no word of a query occurs. A word in the name counts for more than one in the description.
fn score(query: &str, name: &str, route: &Route) -> Option<usize> {
    let name = name.to_lowercase();
    let description = route.item().entry.text("description").unwrap_or_default().to_lowercase();
    let weigh = |word: &str| 3 * usize::from(name.contains(word)) + usize::from(description.contains(word));
    Some(query.split_whitespace().map(weigh).sum()).filter(|score| *score > 0 || query.trim().is_empty())
}

fn entry_within(room: &mut usize, name: &str, route: &Route) -> Value {
    let entry = &route.item().entry;
    let description = entry.text("description").unwrap_or_default();
    let size = description.len() + entry.raw("inputSchema").map_or(0, |schema| schema.get().len());
    let server = &route.server().name;
    // Always show the best match in full, or there would be no way to learn its arguments.
    if size > *room && *room < SCHEMA_BUDGET_BYTES {
        let summary = first_chars(&description, SUMMARY_CHARACTERS);
        return json!({ "name": name, "server": server, "description": summary });
    }
    *room = room.saturating_sub(size);
    let schema = entry.raw("inputSchema").and_then(|schema| json::parse::<Value>(schema.get()).ok());
    json!({ "name": name, "server": server, "description": description, "inputSchema": schema })
}

pub async fn call(workspace: &Workspace, mut call: Call, reader: Reader, entry: Option<&Entry>) -> Outcome {
    let (name, arguments) = unwrap_call(&call).map_err(|error| CallError::Failed(format!("{error:#}")))?;
    let unknown = || CallError::Failed(format!("no MCP server has a tool `{name}`; {LIST} gives the names"));
    let route = match find(workspace, &call.client, &name).await {
        Ok(route) if is_for_the_model(&route) => route,
        Ok(_) | Err(CallError::Rpc(_)) => return Err(unknown()),
        Err(failure) => return Err(failure),
    };
    call.params.set("arguments", &arguments);
    drop(arguments);
    forward(workspace, &route, call, reader, entry).await
}

/// The inner tool and its arguments, which stay raw so that no digit is lost.
fn unwrap_call(call: &Call) -> Result<(String, Box<RawValue>)> {
    let given = call.params.raw("arguments").map_or("{}", RawValue::get);
    json::check_lengths(given, &["arguments"]).context(CALL)?;
    let name = json::member(given, "name").and_then(json::text);
    let name = name.with_context(|| format!("{CALL} needs the argument `name`, a string"))?;
    let is_known = |key: &str| ["name", "arguments", "server", "description"].iter().any(|it| json::is_key(key, it));
    if let Some((stray, _)) = json::members(given).find(|(key, _)| !is_known(key)) {
        let stray = stray.trim_matches('"');
        bail!("{CALL} has no argument `{stray:.80}`; put the tool's own arguments inside `arguments`");
    }
    let inner = json::member(given, "arguments").unwrap_or("{}");
    // Models often send the object as JSON text.
    let inner = json::text(inner).unwrap_or_else(|| inner.into());
    let arguments = RawValue::from_string(if inner.trim() == "null" { "{}".into() } else { inner });
    let arguments = arguments.ok().filter(|arguments| arguments.get().starts_with('{'));
    Ok((name, arguments.with_context(|| format!("{CALL}: `arguments` must be an object"))?))
}
