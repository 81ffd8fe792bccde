//! What came of a step's call, as it is kept.

use std::time::Duration;

use napbox_base::Error;
use napbox_workspace::ToolResult;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Status;

const KEPT_HEAD_BYTES: usize = 2000;
const KEPT_TAIL_BYTES: usize = 4000;
/// A tool's failure is only text. These words are in that of a call which a sleep, a loss or a reset cut short.
const CUT_SHORT: &str = "outcome is unknown: it may have done all, part or none of its work";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Observation {
    passed: bool,
    exit_code: Option<i64>,
    timed_out: bool,
    /// The id of the workbench's run.
    run_id: Option<String>,
    stdout: String,
    stderr: String,
    /// Why the tool did not run it to its end.
    error: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
    took_ms: u64,
}

impl Observation {
    pub fn of(result: Result<ToolResult, Error>, took: Duration) -> Self {
        let took_ms = took.as_millis() as u64;
        let result = match result {
            Ok(result) => result,
            Err(error) => return Self { error: Some(truncate_middle(&error.to_string())), took_ms, ..Self::default() },
        };
        let data = result.structured_content.as_ref().unwrap_or(&Value::Null);
        let exit_code = data["exit_code"].as_i64();
        let timed_out = data["timed_out"] == true;
        let text = |value: &Value| value.as_str().map(truncate_middle);
        let notes = data["notes"].as_array().into_iter().flatten().chain([&data["notice"]]);
        Self {
            passed: !result.is_error && exit_code == Some(0) && !timed_out,
            exit_code,
            timed_out,
            run_id: text(&data["run_id"]),
            stdout: text(&data["stdout"]).unwrap_or_default(),
            stderr: text(&data["stderr"]).unwrap_or_default(),
            error: (result.is_error || (exit_code.is_none() && !timed_out)).then(|| truncate_middle(&result.text())),
            notes: notes.filter_map(text).collect(),
            took_ms,
        }
    }

    /// Whether its command ran to its end or its time limit.
    pub fn has_verdict(&self) -> bool {
        self.exit_code.is_some() || self.timed_out
    }

    pub fn status(&self) -> Status {
        match &self.error {
            _ if self.passed => Status::Completed,
            Some(error) if self.exit_code.is_none() && error.contains(CUT_SHORT) => Status::Interrupted,
            _ => Status::Failed,
        }
    }
}

fn truncate_middle(text: &str) -> String {
    if text.len() <= KEPT_HEAD_BYTES + KEPT_TAIL_BYTES {
        return text.into();
    }
    let head = text.floor_char_boundary(KEPT_HEAD_BYTES);
    let tail = text.ceil_char_boundary(text.len() - KEPT_TAIL_BYTES);
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..])
}
