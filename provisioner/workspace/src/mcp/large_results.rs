//! Offloads a server's result that exceeds `max_result_size` to a file, and returns a preview and the file's path.

use anyhow::Result;
use futures::FutureExt;
use napbox_base::shorten;
use napbox_shared::mcp::RawObject;
use napbox_shared::mcp::router::Route;
use napbox_shared::sha256_hex;
use serde_json::json;

use super::server_tools::is_for_the_model;
use crate::Workspace;
use crate::offload::{Session, result_text};

const SESSION: &str = "mcp";
const MAX_START_BYTES: usize = 8 << 10;
/// For each part of a result: its JSON key, its file extension, and its label for the model.
const PARTS: [(&str, &str, &str); 2] =
    [("content", "txt", "Its text"), ("structuredContent", "json", "Its structured content")];

/// Offloading removes `structuredContent`, which strict clients require if the tool has an `outputSchema`.
pub fn withdraw_output_schemas(workspace: &Workspace, tools: &mut [RawObject]) {
    if workspace.config().workspace.max_result_size.is_some() {
        tools.iter_mut().for_each(|tool| drop(tool.remove("outputSchema")));
    }
}

/// A result that cannot be stored is passed on whole, since the call cannot be repeated.
pub async fn fit(workspace: &Workspace, route: Option<&Route>, result: &mut RawObject) {
    let Some(limit) = workspace.config().workspace.max_result_size else { return };
    let size: usize = PARTS.iter().filter_map(|(member, ..)| result.raw(member)).map(|part| part.get().len()).sum();
    if size as u64 <= limit || !route.is_none_or(is_for_the_model) {
        return;
    }
    match offload(workspace, result, size, limit as usize).boxed().await {
        Ok(text) => {
            result.remove("structuredContent");
            result.set("content", &json!([{ "type": "text", "text": text }]));
        }
        Err(error) => {
            let server = route.map_or("a task's server", |route| route.server().name.as_str());
            tracing::warn!("cannot offload an MCP result of {server}: {error:#}");
        }
    }
}

async fn offload(workspace: &Workspace, result: &RawObject, size: usize, limit: usize) -> Result<String> {
    let mut notice = format!("[The result has {size} bytes, over the limit of {limit}, so only its start is shown.");
    let mut start = String::new();
    for (member, extension, name) in PARTS {
        let Some(part) = result.raw(member).filter(|part| part.get() != "[]") else { continue };
        let paths = Session::new(SESSION)?.result(&sha256_hex(part.get())[..16], extension)?;
        let result = result.clone();
        let storing = workspace.files.store_result(paths, part.get().len(), move |blobs| {
            let part = result.raw(member).map_or("", |part| part.get());
            // Verbatim, even if it looks like content blocks.
            if extension == "json" { part.into() } else { result_text(part, blobs) }
        });
        let stored = storing.await?;
        notice += &format!(" {name} ({} bytes) is in {} .", stored.text.len(), stored.path);
        if start.is_empty() {
            start = shorten(&stored.text, MAX_START_BYTES).into();
        }
    }
    notice += " Use `read` or `grep` on that.]";
    let mut shown = start.len().min(limit.saturating_sub(notice.len()));
    loop {
        let text = format!("{}\n\n{notice}", shorten(&start, shown));
        // JSON escapes count towards the limit.
        if shown == 0 || json!([{ "type": "text", "text": text }]).to_string().len() <= limit {
            return Ok(text);
        }
        shown = shown * 7 / 8;
    }
}
