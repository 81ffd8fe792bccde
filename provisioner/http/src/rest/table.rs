//! Every route of the REST API.

use http::Method;

use super::route::Route;
use super::route::Who::{Agent, Anyone, Operator, Reader};
use super::{contents, exec, files, history, links, metrics, openapi, requests, tokens, transfer, usage, workspaces};

/// Each row is `METHOD path, who may => handler, summary;`. A path without a slash at its start is a workspace's.
macro_rules! routes {
    ($($method:ident $path:literal, $who:ident => $module:ident::$handler:ident, $summary:literal;)*) => {
        vec![$(Route::new((Method::$method, full_path($path), $who), stringify!($handler), $module::$handler, $summary)),*]
    };
}

pub fn routes() -> Vec<Route> {
    routes! {
        GET "/v1/workspaces", Operator => workspaces::list_workspaces, "List workspaces, by id";
        DELETE "/v1/workspaces", Operator => workspaces::destroy_by_owner, "Destroy all of one owner's workspaces";
        GET "", Reader => workspaces::get_status, "Get the status, as the tool workspace_status gives it";
        PUT "", Operator => workspaces::configure, "Set the owner, labels, environment, secrets or limits";
        GET "settings", Operator => workspaces::get_settings, "Get those, with only the names of the secrets";
        DELETE "", Operator => workspaces::destroy, "Destroy the workspace with its files and tokens";
        POST "initialize", Agent => workspaces::initialize, "Wake the sandbox and wait for it";
        POST "close", Agent => workspaces::close, "Put the sandbox to sleep";
        POST "reset", Agent => workspaces::reset, "Drop skill changes, added servers and offloads, and keep files";
        POST "exec", Agent => exec::exec, "Run a command, and get all its output, whole or as events";
        GET "export", Operator => transfer::export_workspace, "Download the workspace as an archive, without secrets";
        POST "import", Operator => transfer::import_workspace, "Replace the workspace with an exported one";

        GET "checkpoints", Reader => history::list_checkpoints, "List the checkpoints, newest first";
        POST "checkpoints", Agent => history::create_checkpoint, "Make a complete checkpoint that is kept";
        DELETE "checkpoints", Operator => history::purge_history, "Delete the whole history";
        DELETE "checkpoints/{checkpoint}", Operator => history::delete_checkpoint, "Delete one checkpoint";
        GET "checkpoints/{checkpoint}/diff", Reader => history::get_diff, "Get what it changed";
        POST "checkpoints/{checkpoint}/undo", Agent => history::undo, "Reverse its changes, but for files changed since";
        POST "checkpoints/{checkpoint}/restore", Agent => history::restore, "Make all files as they were then";
        POST "fork", Operator => history::fork, "Make a new, sleeping workspace from this one";

        POST "token", Operator => tokens::issue_token, "Make a token for this workspace alone";
        DELETE "token", Operator => tokens::revoke_tokens, "Revoke all the workspace's tokens";
        DELETE "token/{token_id}", Operator => tokens::revoke_token, "Revoke one token";
        POST "links", Reader => links::create_link, "Make a URL for a file or a port, which needs no header";
        DELETE "links", Operator => links::revoke_links, "Revoke all the workspace's links";
        DELETE "links/{link_id}", Operator => links::revoke_link, "Revoke one link";

        GET "instructions", Agent => contents::get_instructions, "Get the text for the system prompt";
        GET "tools", Agent => contents::list_tools, "List the tools, as MCP defines them";
        GET "skills", Reader => contents::list_skills, "List the skills";
        POST "skills", Agent => contents::add_skills, "Add the skills in a zip, .skill, tar or tar.gz archive";
        DELETE "skills/{name}", Agent => contents::remove_skill, "Remove a skill";
        GET "mcps", Reader => contents::list_mcps, "List the MCP servers";
        PUT "mcps/{name}", Agent => contents::add_mcp, "Add or replace an MCP server";
        DELETE "mcps/{name}", Agent => contents::remove_mcp, "Remove an MCP server";
        GET "mcps/{name}/tools", Agent => contents::list_mcp_tools, "List one MCP server's tools, as it names them";

        GET "files", Reader => files::list_files, "List the workdir, or what has changed in it";
        GET "files/{path}", Reader => files::download, "Download a file, or list a folder as list_files does";
        PUT "files/{path}", Agent => files::upload, "Upload a file";
        DELETE "files/{path}", Agent => files::delete_file, "Delete a file or a whole folder";
        POST "sessions/{session}/context", Agent => files::offload_context, "Append messages to the session's file";
        POST "sessions/{session}/tool-results", Agent => files::offload_tool_result, "Store a tool's result in a file";

        GET "/v1/requests", Operator => requests::list_requests, "List what waits for the operator";
        POST "/v1/requests/{request}/approve", Operator => requests::approve_request, "Allow exactly what it shows";
        POST "/v1/requests/{request}/deny", Operator => requests::deny_request, "Refuse it, or take its approval back";

        GET "/v1/usage", Operator => usage::get_usage, "Get the wakes, time and bytes of workspaces, also deleted ones";
        GET "/healthz", Anyone => metrics::get_health, "See that the server is up";
        GET "/readyz", Anyone => metrics::get_readiness, "See that the store and the backend can serve";
        GET "/metrics", Operator => metrics::get_metrics, "Get the metrics in Prometheus's text format";
        GET "/openapi.json", Anyone => openapi::get_openapi, "Get this document";
    }
}

fn full_path(path: &str) -> String {
    match path {
        "" => "/v1/workspaces/{id}".into(),
        path if path.starts_with('/') => path.into(),
        path => format!("/v1/workspaces/{{id}}/{path}"),
    }
}
