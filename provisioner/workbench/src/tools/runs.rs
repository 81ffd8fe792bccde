//! The tools that run a project, and that show the posture and past runs.

use anyhow::Result;
use napbox_base::blocking;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Call, dependencies};
use crate::objects::merged;
use crate::posture::{self, Bounds};
use crate::run::{self, Job};
use crate::{
    InnerPath, LockMode, NetworkName, Patterns, ProjectName, RunId, Wanted, artifacts, fence, files, history, transfer,
};

/// The operator's limits for projects: network, runtimes, time, memory, quota and devices.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Status {}

pub fn status(call: Call, Status {}: Status) -> Result<Value> {
    let workbench = &call.workbench;
    let backend = fence::backend_name(workbench);
    Ok(json!({
        "owner": workbench.owner,
        "projects": workbench.project_names().len(),
        "fence": backend.as_ref().ok(),
        "fence_problem": backend.as_ref().err().map(|error| format!("{error:#}")),
        "posture": posture::describe(workbench.posture()),
    }))
}

/// Run a file of a project, in its own sandbox on the host's hardware. It starts in the project, and what it writes
/// there stays. Arguments can only tighten the limits in workbench_status.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// The project
    #[serde(alias = "project")]
    name: ProjectName,
    /// The file to run
    entry: InnerPath,
    /// Default: by the file's extension, else python
    lang: Option<String>,
    /// No shell reads them
    #[schemars(with = "Vec<String>")]
    #[serde(default, alias = "args")]
    argv: Vec<Value>,
    #[serde(default)]
    stdin: String,
    /// Globs of files to keep with the run's record
    #[serde(default)]
    artifacts: Vec<InnerPath>,
    /// Packages to add to the project
    #[serde(default)]
    deps: Wanted,
    /// Default: true
    use_project_deps: Option<bool>,
    /// warn (the default once locked) names differences; verify refuses changed versions; strict also a changed runtime
    /// or installed file
    #[schemars(with = "Option<String>", extend("enum" = ["ignore", "warn", "verify", "strict"]))]
    #[serde(alias = "lock")]
    lock_mode: Option<LockMode>,
    /// In seconds
    timeout: Option<f64>,
    memory_mb: Option<u64>,
    output_bytes: Option<u64>,
    network: Option<NetworkName>,
}

pub async fn run(call: Call, given: Run) -> Result<Value> {
    let project = call.workbench.project(&given.name)?;
    let posture = call.workbench.posture();
    let bounds = Bounds::for_runs(posture).with_timeout(given.timeout)?.with_memory(given.memory_mb)?;
    let mut job = Job {
        runtime: posture::runtime(posture, given.lang.as_deref(), Some(&given.entry))?,
        entry: given.entry,
        argv: given.argv.iter().map(|word| word.as_str().map_or_else(|| word.to_string(), str::to_owned)).collect(),
        stdin: given.stdin,
        artifacts: Patterns::new(&given.artifacts)?,
        bounds: bounds.with_output(given.output_bytes)?.with_network(given.network)?,
        uses_deps: given.use_project_deps.unwrap_or(true),
    };
    job.uses_deps |= dependencies::install_missing(&project, &job, &given.deps, given.lock_mode).await?;
    run::in_project(&project, &job, given.lock_mode).await
}

/// The result of an earlier run or, without `run_id`, a list of the latest runs.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Info {
    run_id: Option<RunId>,
    /// List this one's alone
    #[serde(alias = "name")]
    project: Option<ProjectName>,
    limit: Option<usize>,
}

pub fn info(call: Call, Info { run_id, project, limit }: Info) -> Result<Value> {
    match run_id {
        Some(id) => history::read(&call.workbench, &id),
        None => Ok(json!({ "runs": history::list(&call.workbench, project.as_deref(), limit.unwrap_or(20)) })),
    }
}

/// Read an artifact as a run left it, or with `workspace_path` copy it into the workspace.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Artifact {
    run_id: RunId,
    path: InnerPath,
    /// In bytes
    #[serde(default)]
    offset: u64,
    max_bytes: Option<u64>,
    workspace_path: Option<String>,
}

pub async fn artifact(call: Call, given: Artifact) -> Result<Value> {
    let Artifact { run_id, path, offset, max_bytes, workspace_path } = given;
    let run = history::read(&call.workbench, &run_id)?;
    let file = artifacts::open(&run, &history::folder_of(&call.workbench, &run_id), &path)?;
    let content = match workspace_path {
        Some(to) => json!({ "bytes": transfer::send(&call.workspace, file, &to).await?, "workspace_path": to }),
        None => blocking(move || files::page(file, offset, max_bytes.unwrap_or(files::DEFAULT_PAGE_BYTES))).await?,
    };
    Ok(merged(json!({ "run_id": run_id, "path": path }), content))
}
