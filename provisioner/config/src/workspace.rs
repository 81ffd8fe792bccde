//! The `[workspace]` table.

use std::path::{Component, PathBuf};
use std::time::Duration;

use anyhow::Result;
use napbox_shared::WorkspaceId;
use napbox_shared::mcp::router::RouterOptions;

use crate::{Setting, Sources};

const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// Within the minute after which many clients give up on a call.
const DEFAULT_JOB_AFTER: Duration = Duration::from_secs(50);
const DEFAULT_MAX_UPLOAD_SIZE: u64 = 1 << 30;
/// Room for the notice that replaces an offloaded result.
const MIN_RESULT_SIZE: u64 = 1000;

#[derive(Clone)]
pub struct WorkspaceConfig {
    pub id: WorkspaceId,
    pub prewarm: bool,
    /// `None` is never, here and in `delete_after`.
    pub idle_timeout: Option<Duration>,
    pub delete_after: Option<Duration>,
    /// When a command without a timeout becomes a job.
    pub job_after: Duration,
    /// How long a list request waits for MCP servers.
    pub discovery_timeout: Duration,
    pub max_tool_name_length: usize,
    /// Whether the servers' tools are in `tools/list`. Otherwise the model finds them with `mcp_tools`.
    pub lists_server_tools: bool,
    /// The operator's template, with `{workdir}` and `{backend}` still in it.
    pub instructions: Option<String>,
    /// Relative, and without `..`.
    pub context_files: Vec<PathBuf>,
    pub max_upload_size: u64,
    /// Above this, an MCP server's result goes into a file.
    pub max_result_size: Option<u64>,
}

pub fn read(sources: &Sources, default_id: WorkspaceId) -> Result<WorkspaceConfig> {
    let id = |setting: &Setting| {
        setting.text()?.trim().parse().map_err(|error| setting.error(format!("cannot be used: {error}")))
    };
    let router = RouterOptions::default();
    let starts = [("lazy", false), ("prewarm", true)];
    let listings = [("listed", true), ("searched", false)];
    let duration = |key| sources.read(key, Setting::duration);
    let duration_or_never = |key| sources.read(key, Setting::duration_or_never);
    let size = |key, least| sources.read(key, |setting| setting.size(least));
    Ok(WorkspaceConfig {
        id: sources.read("workspace.id", id)?.unwrap_or(default_id),
        prewarm: sources.read("workspace.start", |setting| setting.choice(&starts))?.unwrap_or(false),
        idle_timeout: duration_or_never("workspace.idle_timeout")?.unwrap_or(Some(DEFAULT_IDLE_TIMEOUT)),
        delete_after: duration_or_never("workspace.delete_after")?.flatten(),
        job_after: duration("workspace.job_after")?.unwrap_or(DEFAULT_JOB_AFTER),
        discovery_timeout: duration("workspace.discovery_timeout")?.unwrap_or(router.discovery_timeout),
        max_tool_name_length: sources.count("workspace.max_tool_name_length")?.unwrap_or(router.max_name_length),
        lists_server_tools: sources
            .read("workspace.server_tools", |setting| setting.choice(&listings))?
            .unwrap_or(true),
        // Text for the model, so `${HOME}` is not expanded.
        instructions: sources.read("workspace.instructions", |setting| Ok(setting.field.text()?.to_owned()))?,
        context_files: sources.read_each("workspace.context_files", context_file)?,
        max_upload_size: size("workspace.max_upload_size", 1)?.unwrap_or(DEFAULT_MAX_UPLOAD_SIZE),
        max_result_size: size("workspace.max_result_size", MIN_RESULT_SIZE)?,
    })
}

/// A path in the workspace, not on this host.
fn context_file(setting: &Setting) -> Result<PathBuf> {
    let path = PathBuf::from(setting.text()?);
    let is_inside = path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if !is_inside || path.file_name().is_none() || path.starts_with("~") {
        let advice = "must name a file from the project or the workdir, without `..`, as in \"MEMORY.md\"";
        return Err(setting.error(advice));
    }
    Ok(path)
}
