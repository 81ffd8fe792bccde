//! The `plan` tool.

use anyhow::{Context, Result};
use napbox_workspace::tool::listed_schema;
use napbox_workspace::{Arguments, Call, ToolOutput};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::planning::{self, Iterations, change_and_show, with_note};
use super::{Id, Wait, begin};
use crate::plans::{self, Action, Kind, Status};

const ACTIONS: &[&str] = &["create", "list", "get", "revise", "react", "mark", "reflect", "history", "stop", "delete"];
const DESCRIPTION: &str = "Keep a plan that outlasts this conversation and that the user can follow and approve. \
    `create` it with a goal and your steps; `list` also shows goals that the user set for you to `revise` into steps. \
    `react` runs one step and logs your `reason`, the action and what was observed: exit code 0 of its own command \
    completes it. `mark` records your word, which overrules no run. `reflect` records the `outcome` beside the facts. \
    Only `react` wakes the sandbox.";
const SIDE_RUN_NOTE: &str = "That is not the step's own command, so its status stays. `react` without `run` runs its \
    own, and `revise` gives it another.";
const CLAIM_NOTE: &str = "The step keeps the `status` that its run showed, and your word stands beside it as `claim`. \
    `react` runs it again.";

#[derive(Deserialize, JsonSchema)]
struct Step {
    /// A step's id; for react by default the first not completed
    #[schemars(extend("aliases" = ["step_id"]))]
    step: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
struct React {
    /// For react: why this step now
    reason: String,
    #[serde(flatten)]
    wait: Wait,
    /// A shell command, or {tool, arguments} for bash, code_project_run or tool_foundry_call
    #[schemars(extend("anyOf" = [{ "type": "string" }, { "type": "object" }], "aliases" = ["command"]))]
    run: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
struct Mark {
    #[schemars(extend("enum" = ["pending", "in_progress", "completed", "failed"]))]
    status: String,
}

pub fn schema() -> Value {
    let run = listed_schema::<React>()["properties"]["run"].take();
    let own =
        [listed_schema::<Iterations>(), listed_schema::<Step>(), listed_schema::<React>(), listed_schema::<Mark>()];
    planning::schema(DESCRIPTION, ACTIONS, run, &own)
}

pub async fn call(call: Call, mut arguments: Arguments) -> Result<ToolOutput> {
    let workspace = &call.workspace;
    Ok(ToolOutput::json(match begin(&call, &mut arguments, ACTIONS).await? {
        "react" => {
            let id = arguments.take::<Id>()?.get()?;
            let Step { step } = arguments.take()?;
            let React { reason, wait, run } = arguments.parse()?;
            let wait = wait.get()?;
            let run = Action::read(run, Kind::Plan, workspace)?;
            let job = plans::change(workspace, move |plans| plans.react(id, step, &reason, run)).await?;
            let note = job.is_side_run().then_some(SIDE_RUN_NOTE);
            with_note(planning::follow(job, wait, &call).await?, note)
        }
        "mark" => {
            let id = arguments.take::<Id>()?.get()?;
            let step = arguments.take::<Step>()?.step.context("`mark` needs the argument `step`, a step's id")?;
            let Mark { status } = arguments.parse()?;
            let status = Status::claimed(&status)?;
            let detail = change_and_show(workspace, id, move |plans| plans.mark(id, step, status)).await?;
            let mut steps = detail["steps"].as_array().into_iter().flatten();
            let note = steps.any(|it| it["id"] == step && !it["claim"].is_null()).then_some(CLAIM_NOTE);
            with_note(detail, note)
        }
        shared => planning::act(Kind::Plan, shared, &call, arguments).await?,
    }))
}
