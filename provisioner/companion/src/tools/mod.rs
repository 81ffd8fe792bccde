//! The `companion` toolset. Each tool has an `action`, and gives the same JSON as text and as structured content.

mod mission;
mod plan;
mod planning;
mod screen;
mod watch;

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use napbox_workspace::tool::Effect::{Adds, Registers, RunsCode};
use napbox_workspace::tool::{listed_schema, merge_schemas};
use napbox_workspace::{Arguments, Call, Tool};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

const MAX_WAIT_SECONDS: u64 = 300;

pub static TOOLS: LazyLock<Vec<Tool>> = LazyLock::new(|| {
    vec![
        Tool::with_own_parsing("plan", RunsCode, |_| plan::schema(), plan::call),
        Tool::with_own_parsing("mission", RunsCode, mission::schema, mission::call),
        Tool::with_own_parsing("watch", Registers, |_| watch::schema(), watch::call),
        Tool::with_own_parsing("screen", Adds, |_| screen::schema(), screen::call),
    ]
});

#[derive(Deserialize, JsonSchema)]
struct Action {
    action: Option<String>,
}

/// For an action without further arguments.
#[derive(Deserialize, JsonSchema)]
struct Nothing {}

#[derive(Deserialize, JsonSchema)]
struct Id {
    /// From `list`, or from the action that made it
    #[schemars(extend("aliases" = ["plan_id", "mission_id", "watch_id"]))]
    id: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
struct Wait {
    /// The longest to wait: for a run's end, an approval, a change or a click
    #[schemars(range(max = MAX_WAIT_SECONDS), extend("aliases" = ["wait"]))]
    wait_seconds: Option<u64>,
}

/// The schema of a tool with these `actions`, and with the arguments of any of them.
fn schema_of(description: &str, actions: &[&str], arguments: &[Value]) -> Value {
    let mut schema = listed_schema::<Action>();
    schema["properties"]["action"]["enum"] = actions.into();
    schema["required"] = json!(["action"]);
    schema["description"] = description.into();
    merge_schemas(schema, arguments)
}

/// Makes sure that the workspace has a record, and takes the call's `action`.
async fn begin(call: &Call, arguments: &mut Arguments, actions: &[&'static str]) -> Result<&'static str> {
    crate::ensure_record(&call.workspace).await?;
    let given = arguments.take::<Action>()?.action.unwrap_or_default();
    let known = actions.iter().find(|action| action.eq_ignore_ascii_case(given.trim()));
    known.copied().with_context(|| format!("{}: `action` must be one of `{}`", call.tool, actions.join("`, `")))
}

impl Id {
    fn get(&self) -> Result<u32> {
        self.id.context("this action needs the argument `id`, a number; `list` gives the ids")
    }
}

impl Wait {
    fn get(&self) -> Result<Option<Duration>> {
        ensure!(
            self.wait_seconds.is_none_or(|seconds| seconds <= MAX_WAIT_SECONDS),
            "`wait_seconds` may be up to {MAX_WAIT_SECONDS}; call again to wait for longer"
        );
        Ok(self.wait_seconds.map(Duration::from_secs))
    }
}
