//! The workbench as a toolset.

mod dependencies;
mod foundry;
mod output;
mod projects;
mod runs;
mod transfers;

use std::sync::LazyLock;

use anyhow::Result;
use async_trait::async_trait;
use napbox_base::blocking;
use napbox_config::Config;
use napbox_workspace::tool::Effect::{Changes, Reads, RunsCode};
use napbox_workspace::tool::listed_schema;
use napbox_workspace::{Arguments, CallContext, Effect, Extension, Parameters, Tool, Workspace};
use serde_json::{Value, json};

use crate::Workbench;
use crate::foundry::catalogue::{self, ToolFolder};
use crate::names::TOOL_PREFIX;
use crate::refusal::Code;

const CALL_PUBLISHED: &str = "tool_foundry_call";

pub static EXTENSION: &dyn Extension = &Toolset;

static TOOLS: LazyLock<Vec<Tool>> = LazyLock::new(|| {
    vec![
        tool("workbench_status", Reads, |call, given| blocking(|| runs::status(call, given))),
        tool("code_project_create", Changes, projects::create),
        tool("code_project_list", Reads, |call, given| blocking(|| projects::list(call, given))),
        tool("code_project_write", Changes, projects::write),
        tool("code_project_read", Reads, |call, given| blocking(|| projects::read(call, given))),
        tool("code_project_remove", Changes, projects::remove),
        tool("code_project_import", Changes, transfers::import),
        tool("code_project_export", Changes, transfers::export),
        tool("code_project_run", RunsCode, runs::run),
        tool("code_project_deps_install", RunsCode, dependencies::install),
        tool("code_project_lock", Changes, dependencies::lock),
        tool("code_project_lock_verify", Reads, dependencies::verify),
        tool("code_project_promote_tool", RunsCode, foundry::promote),
        tool("code_run_info", Reads, |call, given| blocking(|| runs::info(call, given))),
        tool("code_artifact_read", Changes, runs::artifact),
        tool("tool_foundry_list", Reads, |call, given| blocking(|| foundry::list(call, given))),
        tool("tool_foundry_validate", RunsCode, foundry::validate),
        tool("tool_foundry_publish", RunsCode, foundry::publish),
        tool(CALL_PUBLISHED, RunsCode, foundry::call_tool),
        tool("tool_foundry_rollback", Changes, foundry::roll_back),
        tool("tool_foundry_remove", Changes, foundry::remove),
    ]
});

struct Toolset;

pub struct Call {
    workspace: Workspace,
    context: CallContext,
    workbench: Workbench,
}

/// `handler` gives the structured result. Any failure gets a [`Code`].
fn tool<P: Parameters, F>(name: &'static str, effect: Effect, handler: fn(Call, P) -> F) -> Tool
where
    F: Future<Output = Result<Value>> + Send + 'static,
{
    let answer = move |napbox_workspace::Call { workspace, context, .. }, arguments: Arguments| async move {
        let workbench = Workbench::of(&workspace, context.owner).await?;
        let progress = context.progress.clone();
        let outcome = match arguments.parse_nested() {
            Ok(given) => progress.during(name, handler(Call { workspace, context, workbench }, given)).await,
            Err(error) => Err(Code::InvalidArgument.error(error.to_string())),
        };
        Ok(output::show(name, outcome))
    };
    Tool::with_own_parsing(name, effect, |_| listed_schema::<P>(), answer)
}

#[async_trait]
impl Extension for Toolset {
    fn tools(&self) -> &[Tool] {
        &TOOLS
    }

    fn is_on(&self, config: &Config) -> bool {
        config.workbench.is_some()
    }

    async fn published_tools(&self, workspace: &Workspace, context: &CallContext) -> Vec<(String, Value)> {
        let Ok(workbench) = Workbench::of(workspace, context.owner).await else { return Vec::new() };
        let entry = |(_, tool): (ToolFolder, catalogue::Tool)| {
            let manifest = &tool.callable(None).ok()?.manifest;
            let entry = json!({
                "name": tool.name.published(),
                "description": manifest.description,
                "inputSchema": manifest.input_schema,
                "annotations": RunsCode.annotations(),
            });
            Some((tool.name.published(), entry))
        };
        blocking(move || Ok(catalogue::all(&workbench.records).into_iter().filter_map(entry).collect()))
            .await
            .unwrap_or_default()
    }

    async fn caller_of(&self, workspace: &Workspace, context: &CallContext, name: &str) -> Option<&Tool> {
        let name = name.starts_with(TOOL_PREFIX).then(|| name.parse())?.ok()?;
        let exists = ToolFolder::new(&Workbench::of(workspace, context.owner).await.ok()?.records, &name).exists();
        TOOLS.iter().find(|tool| exists && tool.name == CALL_PUBLISHED)
    }
}
