//! The `companion` toolset. Each tool has an `action`, and gives the same JSON as text and as structured content.

mod mission;
mod plan;
mod planning;
mod screen;
mod watch;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::Workspace;
use crate::tools::{Arguments, Tool, ToolOutput};

pub static TOOLS: &[&dyn Tool] = &[&plan::Plan, &mission::Mission, &watch::Watch, &screen::Screen];

const MAX_WAIT_SECONDS: u64 = 300;

/// Begins a call, and gives its action.
fn begin(
    tool: &str,
    workspace: &Workspace,
    arguments: &mut Arguments,
    actions: &[&'static str],
) -> Result<&'static str> {
    super::enrol(workspace)?;
    let given = arguments.text(&["action"])?.unwrap_or_default();
    let known = actions.iter().find(|action| action.eq_ignore_ascii_case(given.trim()));
    known.copied().with_context(|| format!("{tool}: `action` must be one of `{}`", actions.join("`, `")))
}

fn number(arguments: &mut Arguments, spellings: &[&'static str]) -> Result<Option<u32>> {
    let too_large = || format!("`{}` is too large", spellings[0]);
    arguments.count(spellings)?.map(|number| u32::try_from(number).with_context(too_large)).transpose()
}

fn id(arguments: &mut Arguments) -> Result<u32> {
    let id = number(arguments, &["id", "plan_id", "mission_id", "watch_id"])?;
    id.context("this action needs the argument `id`, a number; `list` gives the ids")
}

fn wait(arguments: &mut Arguments) -> Result<Option<Duration>> {
    let seconds = arguments.count(&["wait_seconds", "wait"])?;
    ensure!(
        seconds.is_none_or(|seconds| seconds <= MAX_WAIT_SECONDS),
        "`wait_seconds` may be up to {MAX_WAIT_SECONDS}; call again to wait for longer"
    );
    Ok(seconds.map(Duration::from_secs))
}

fn texts(arguments: &mut Arguments, spellings: &[&'static str]) -> Result<Option<Vec<String>>> {
    let text = |value| match value {
        Value::String(text) => Ok(text),
        _ => bail!("`{}` must be a list of strings", spellings[0]),
    };
    arguments.list(spellings)?.map(|values| values.into_iter().map(text).collect()).transpose()
}

fn wait_schema(what: &str) -> Value {
    json!({ "type": "integer", "minimum": 0, "maximum": MAX_WAIT_SECONDS, "description": what })
}

fn output(data: Value) -> Result<ToolOutput> {
    Ok(ToolOutput::text(data.to_string()).with_structured(data))
}
