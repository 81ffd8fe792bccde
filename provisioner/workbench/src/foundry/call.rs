//! Runs a snapshot: for a test, or for a call of a published tool.

use std::path::Path;

use anyhow::Result;
use napbox_base::{Staging, blocking};
use napbox_shared::task;
use serde_json::{Map, Value, json};

use super::catalogue::ToolFolder;
use super::snapshot;
use crate::deps::runtime_in;
use crate::refusal::refuse;
use crate::run::{Job, PreparedRun};
use crate::{Fence, LockMode, ToolName, Workbench};

/// Calls the tool's current version, or the one with this number.
pub async fn call(
    workbench: &Workbench,
    name: &ToolName,
    number: Option<u32>,
    arguments: Map<String, Value>,
) -> Result<Value> {
    let stored = ToolFolder::new(&workbench.records, name);
    let _in_use = stored.lock_for_use().await?;
    let version = stored.existing()?.callable(number)?.clone();
    let job = version.manifest.job_for(workbench.posture(), arguments)?;
    let check_runtime = |present: &str| match version.runtime.as_deref().filter(|tested| *tested != present) {
        None => Ok(None),
        Some(tested) if version.manifest.run.lock_mode == Some(LockMode::Strict) => {
            refuse!(LockMismatch, "the tool was tested on {tested} and would run on {present}; publish it again")
        }
        Some(tested) => Ok(Some(format!("Warning: the tool was tested on {tested} and ran on {present}."))),
    };
    let subject =
        json!({ "project": version.project, "tool": name, "version": version.version, "digest": version.digest });
    run(workbench, &stored.snapshot(&version), &job, subject, check_runtime).await
}

/// Runs `job` with the snapshot read-only, in a folder that is thrown away. The record names the runtime.
pub async fn run(
    workbench: &Workbench,
    snapshot: &Path,
    job: &Job,
    mut subject: Value,
    check_runtime: impl FnOnce(&str) -> Result<Option<String>>,
) -> Result<Value> {
    let state_dir = workbench.config().state_dir.clone();
    let code = snapshot.to_owned();
    let artifacts = job.artifacts.clone();
    let (staging, start) = blocking(move || {
        let staging = Staging::new(&state_dir)?;
        let start = staging.path().join("tool");
        snapshot::mirror(&code, &start, &artifacts).map(|()| (staging, start))
    })
    .await?;
    let (mut setup, program) = job.prepare(snapshot, &start)?;
    setup.read_only.push(snapshot.into());
    let mut fence = Fence::start(workbench, setup).await?;
    fence.report["enforced"]["dependencies_read_only"] = true.into();
    let mut notes = Vec::new();
    if let Some(ecosystem) = job.ecosystem() {
        let runtime = runtime_in(&fence, ecosystem, snapshot).await?;
        notes.extend(check_runtime(&runtime)?);
        subject["runtime"] = runtime.into();
    }
    let record = PreparedRun { workbench, job, fence, program, start: &start, subject, notes }.run(None).await;
    task::spawn_blocking(move || drop(staging)).await?;
    record
}
