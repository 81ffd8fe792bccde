//! The record of an owner's runs: a folder for each, with its result and its artifacts.

use std::path::PathBuf;

use anyhow::Result;
use napbox_base::locks::{Lock, Mode};
use napbox_base::{folder_names, now_us, remove_if_present};
use napbox_shared::random_token;
use serde_json::{Map, Value, json};

use crate::objects::merged;
use crate::refusal::refuse;
use crate::{RunId, Workbench, record};

const RESULT_FILE: &str = "run.json";
const RUNNING_LOCK: &str = "running.lock";
const SUMMARY: [&str; 8] = ["run_id", "state", "project", "tool", "entry", "started_at", "exit_code", "timed_out"];

/// A run in progress. Its methods block.
pub struct ActiveRun {
    pub folder: PathBuf,
    subject: Value,
    _running: Option<Lock>,
}

impl ActiveRun {
    /// Records that `subject` starts, and forgets the oldest runs.
    pub fn begin(workbench: &Workbench, subject: Value) -> Result<Self> {
        let runs = workbench.records.join("runs");
        let ids: Vec<RunId> = folder_names(&runs);
        for id in &ids[..(ids.len() + 1).saturating_sub(workbench.posture().keep_runs)] {
            // Another call may be removing it too.
            if let Ok(Some(_ended)) = Lock::try_take(&runs.join(id), RUNNING_LOCK, Mode::Exclusive) {
                remove_if_present(&runs.join(id)).ok();
            }
        }
        // Ids sort by age.
        let id = format!("{:014x}-{}", now_us(), &random_token()[..6]);
        let folder = runs.join(&id);
        let running = Lock::try_take(&folder, RUNNING_LOCK, Mode::Shared)?;
        let subject = merged(json!({ "run_id": id, "state": "running", "started_at": record::now() }), subject);
        record::write(&folder.join(RESULT_FILE), &subject)?;
        Ok(Self { folder, subject, _running: running })
    }

    /// Stores and returns the complete record.
    pub fn finish(self, result: Value) -> Result<Value> {
        let mut whole = merged(self.subject, result);
        whole["state"] = "finished".into();
        record::write(&self.folder.join(RESULT_FILE), &whole).map(|()| whole)
    }
}

pub fn folder_of(workbench: &Workbench, id: &RunId) -> PathBuf {
    workbench.records.join("runs").join(id)
}

pub fn read(workbench: &Workbench, id: &RunId) -> Result<Value> {
    let folder = folder_of(workbench, id);
    // Checked first, so that a run that ends meanwhile is read as finished.
    let is_held = std::fs::File::open(folder.join(RUNNING_LOCK)).is_ok_and(|lock| lock.try_lock().is_err());
    let Some(mut run) = record::read::<Map<String, Value>>(&folder.join(RESULT_FILE))? else {
        let kept = workbench.posture().keep_runs;
        refuse!(NotFound, "there is no run `{id}`; the last {kept} are kept, and code_run_info lists them");
    };
    run.shift_remove("format");
    if !is_held && run.get("state").is_some_and(|state| state == "running") {
        run.insert("state".into(), "interrupted".into());
    }
    Ok(run.into())
}

/// A summary of each of the latest runs, the newest first.
pub fn list(workbench: &Workbench, project: Option<&str>, limit: usize) -> Vec<Value> {
    let ids: Vec<RunId> = folder_names(&workbench.records.join("runs"));
    let runs = ids.iter().rev().filter_map(|id| read(workbench, id).ok());
    let summary = |run: Value| SUMMARY.iter().filter_map(|key| Some((*key, run.get(key)?.clone()))).collect();
    runs.filter(|run| project.is_none_or(|project| run["project"] == project)).take(limit).map(summary).collect()
}
