//! The `python` tool.

mod result;

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::BoxFuture;
use napbox_mcp_config::Location;
use napbox_shared::protocol::{PythonReport, Request, RunPython};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Call, CallContext, ToolOutput, Workspace};
pub use result::schema;

const DRIVER: &str = include_str!("driver.py");

#[derive(Deserialize, JsonSchema)]
pub struct Python {
    code: Option<String>,
    /// Interrupt the code after this long; the variables are kept
    #[schemars(extend("aliases" = ["timeout"]))]
    timeout_ms: Option<u64>,
    /// First end the session and all it started, and begin a new one
    #[serde(default)]
    restart: bool,
}

pub fn describe<'w>(workspace: &'w Workspace, _: &CallContext) -> BoxFuture<'w, String> {
    let limit = humantime::format_duration(workspace.config().workspace.job_after);
    let mut text = format!(
        "Run Python in the sandbox, as in a notebook: variables and imports last between calls, the last expression \
         is shown, matplotlib figures come back as images, and `await` works at the top level. Without `timeout_ms`, \
         code is interrupted after {limit}. The session ends when the sandbox sleeps, so keep results in files."
    );
    if workspace.servers.current().usable().any(|server| server.location == Location::Sandbox) {
        text += " The tools of MCP servers in the sandbox are functions: `tools.NAME(argument=...)` gives the \
                 structured result or else the text, and `tools()` lists them.";
    }
    Box::pin(std::future::ready(text))
}

pub async fn python(call: Call, Python { code, timeout_ms, restart }: Python) -> Result<ToolOutput> {
    let (code, workspace) = (code.unwrap_or_default(), &call.workspace);
    let is_blank = code.trim().is_empty();
    ensure!(restart || !is_blank, "python: `code` is empty; give the code to run, or `restart` for a new session");
    let sandbox = call.wake(&[&code]).await?;
    call.record_changes(if is_blank { "restart" } else { &code }).await;
    let timeout = timeout_ms.filter(|timeout| *timeout > 0).map(Duration::from_millis);
    let timeout = timeout.unwrap_or(workspace.config().workspace.job_after);
    let env = workspace.store().settings().await?.env.clone();
    let request = Request::Python(RunPython { driver: DRIVER.into(), code, env, timeout, restart });
    let report: PythonReport =
        call.during("Running the code", workspace.seen_files.as_own_change(sandbox.ask(&request))).await?;
    let had_session = workspace.has_python_session.swap(report.outcome.is_ok(), Ordering::Relaxed);
    let notice = result::new_session_notice(&report, restart, had_session);
    Ok(result::render(&call.hints().await, report, notice).await)
}
