//! Tests a snapshot. Only what has passed can be published.

use anyhow::Result;
use napbox_base::{Staging, blocking};
use napbox_shared::task;
use serde_json::{Value, json};

use super::catalogue::{ToolFolder, Version};
use super::manifest::Manifest;
use super::{call, snapshot};
use crate::objects::merged;
use crate::refusal::Code;
use crate::{InnerPath, LockMode, Project, Receipt, deps, history, record};

const SNAPSHOT: &str = "snapshot";
/// Per stream in a test's report. The run's record has the rest.
const SHOWN_CHARACTERS: usize = 2000;

pub struct TestedSnapshot {
    project: Project,
    staging: Staging,
    /// Numbered when it is published.
    version: Version,
    pub report: Value,
}

/// `saved_at` is the manifest's path in the project.
pub async fn test(project: &Project, manifest: Manifest, saved_at: &InnerPath) -> Result<TestedSnapshot> {
    let workbench = &project.workbench;
    let job = manifest.job(project.workbench.posture())?;
    let in_use = project.lock_for_use().await?;
    let unchanged = project.lock_for_change().await?;
    let copied = (project.clone(), manifest.clone(), saved_at.clone(), job.clone());
    let (staging, digest) = blocking(move || {
        let _unchanged = unchanged;
        let (project, manifest, saved_at, job) = copied;
        let staging = Staging::new(&project.workbench.config().state_dir)?;
        snapshot::take(&project, &manifest, &saved_at, &job, &staging.path().join(SNAPSHOT))
            .map(|digest| (staging, digest))
    })
    .await?;
    let snapshot = staging.path().join(SNAPSHOT);
    let is_locked = job.ecosystem().is_some_and(|ecosystem| Receipt::path(project, ecosystem).exists());
    let mode = manifest.run.lock_mode.or(is_locked.then_some(LockMode::Strict));
    let verdict = deps::check_receipt(project, &snapshot, job.runtime, mode, None).await?;
    verdict.enforce()?;
    drop(in_use);

    let mut tests = Vec::new();
    let mut failed = String::new();
    let mut runtime = None;
    for (test, number) in manifest.tests.iter().zip(1..) {
        let name = if test.name.is_empty() { format!("test {number}") } else { test.name.clone() };
        let job = manifest.job_for(workbench.posture(), test.args.clone())?;
        let subject = json!({ "project": project.name, "tool": manifest.name, "test": name, "digest": digest });
        let run = call::run(workbench, &snapshot, &job, subject, |_| Ok(None)).await?;
        let record = history::folder_of(workbench, &run["run_id"].as_str().unwrap_or_default().parse()?);
        let expectation = test.expect.clone();
        let judged = run.clone();
        let failures = blocking(move || Ok(expectation.failures(&judged, &record))).await?;
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|it| format!("{:.SHOWN_CHARACTERS$}", run[it].as_str().unwrap_or_default()));
        if !failures.is_empty() {
            failed += &format!("\n- {name}: {}\n  stdout: {stdout:?}\n  stderr: {stderr:?}", failures.join("; "));
        }
        runtime = run["runtime"].as_str().map(str::to_owned);
        tests.push(json!({
            "name": name, "ok": failures.is_empty(), "failures": failures, "run_id": run["run_id"],
            "exit_code": run["exit_code"], "stdout": stdout, "stderr": stderr, "artifacts": run["artifacts"],
        }));
    }
    let tool = manifest.name.published();
    let report = json!({ "tool": tool, "project": project.name, "digest": digest, "published": false, "lock": verdict, "tests": tests });
    if !failed.is_empty() {
        return Err(Code::TestsFailed.error_with(format!("tests failed, so nothing was published:{failed}"), report));
    }
    let is_approved = !workbench.posture().approval;
    let published_at = record::now();
    let version =
        Version { version: 0, digest, project: project.name.clone(), published_at, is_approved, runtime, manifest };
    Ok(TestedSnapshot { project: project.clone(), staging, version, report })
}

impl TestedSnapshot {
    /// Returns the test report, with the outcome of publishing.
    pub async fn publish(self) -> Result<Value> {
        let workbench = &self.project.workbench;
        let stored = ToolFolder::new(&workbench.records, &self.version.manifest.name);
        let added = stored.add(workbench, self.version, self.staging.path().join(SNAPSHOT)).await?;
        let mut outcome =
            json!({ "published": added.is_approved, "version": added.version, "awaits_approval": !added.is_approved });
        if added.is_approved {
            workbench.announce_tools().await;
        } else {
            outcome["note"] =
                "It is published once the operator approves it; they see it with `napbox workbench pending`.".into();
        }
        task::spawn_blocking(move || drop(self.staging)).await?;
        Ok(merged(self.report, outcome))
    }
}
