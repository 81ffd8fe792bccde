//! How the workbench's results and refusals are shown.

use anyhow::Result;
use napbox_workspace::ToolOutput;
use serde_json::{Value, json};

use crate::objects::merged;
use crate::refusal;

pub fn show(tool: &'static str, outcome: Result<Value>) -> ToolOutput {
    match outcome {
        Ok(result) => {
            let result = merged(json!({ "ok": true }), result);
            let text = if result["stdout"].is_string() { describe_run(&result) } else { result.to_string() };
            ToolOutput::text(text).with_structured(result)
        }
        Err(error) => {
            let structured = refusal::structured(&error);
            ToolOutput::failure(&error.context(tool)).with_structured(structured)
        }
    }
}

/// Output is easier to read as it is than as a JSON string.
fn describe_run(run: &Value) -> String {
    let text = |key: &str| run[key].as_str().unwrap_or_default().trim_end_matches('\n');
    let items = |key: &str| run[key].as_array().into_iter().flatten();
    let end = match run["exit_code"].as_u64() {
        Some(code) => format!("exit code {code}"),
        None => if run["timed_out"] == true { "timed out" } else { "killed" }.into(),
    };
    let mut lines = vec![text("stdout").to_owned()];
    if !text("stderr").is_empty() {
        lines.push(format!("[stderr]\n{}", text("stderr")));
    }
    let lock = run["lock"]["status"].as_str().map(|status| format!("; lock: {status}")).unwrap_or_default();
    lines.push(format!("[{end}; run_id {}{lock}]", text("run_id")));
    lines.extend(items("artifacts").map(|artifact| format!("[artifact] {artifact}")));
    lines.extend(items("notes").filter_map(Value::as_str).map(str::to_owned));
    lines.push(format!("[enforced by {}] {}", text("sandbox_action"), run["enforced"]));
    lines.retain(|line| !line.is_empty());
    lines.join("\n")
}
