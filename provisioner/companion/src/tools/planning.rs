//! The actions that `plan` and `mission` share.

use std::time::Duration;

use anyhow::Result;
use napbox_shared::task;
use napbox_workspace::tool::listed_schema;
use napbox_workspace::{Arguments, Call, Workspace};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Id, Nothing, Wait, schema_of};
use crate::plans::{self, Author, Changes, Job, Kind, Plans, StepDraft};
use crate::wait_for;

const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_HISTORY: u32 = 5;

#[derive(Deserialize, JsonSchema)]
struct Content {
    #[schemars(extend("aliases" = ["title"]))]
    goal: Option<String>,
    constraints: Option<Vec<String>>,
    /// All of them, in order. Unchanged ones keep their status
    steps: Option<Vec<Value>>,
    /// Default 12. Only the operator can raise it later
    max_steps: Option<u32>,
    /// Run nothing until the operator approves the revision
    needs_approval: Option<bool>,
    /// For revise: what changed, and why
    #[schemars(extend("aliases" = ["reason"]))]
    note: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Iterations {
    /// How often react may run; default 24
    max_iterations: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
struct Parent {
    /// For create: the plan or mission that this follows from
    parent_id: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
struct Reflect {
    /// For reflect: what came of it
    outcome: String,
    /// For reflect: lessons, and what is left
    #[schemars(extend("aliases" = ["note"]))]
    notes: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Limit {
    /// For history: how many runs
    pub limit: Option<u32>,
}

/// The input schema of a tool with these `actions`, whose steps have `run`, and with its `own` arguments.
pub fn schema(description: &str, actions: &[&str], run: Value, own: &[Value]) -> Value {
    let first = [listed_schema::<Id>(), listed_schema::<Content>(), listed_schema::<Parent>()];
    let then = [listed_schema::<Reflect>(), listed_schema::<Limit>(), listed_schema::<Wait>()];
    let mut schema = schema_of(description, actions, &[&first, &then, own].concat());
    schema["properties"]["steps"]["items"] =
        json!({ "type": "object", "properties": { "title": { "type": "string" }, "run": run }, "required": ["title"] });
    schema
}

/// Executes an `action` that both tools have.
pub async fn act(kind: Kind, action: &str, call: &Call, mut arguments: Arguments) -> Result<Value> {
    let workspace = &call.workspace;
    if action == "list" {
        let Nothing {} = arguments.parse()?;
        let name = if kind == Kind::Plan { "plans" } else { "missions" };
        return Ok(json!({ name: plans::read(workspace, move |plans| plans.summaries(Some(kind))).await? }));
    }
    if action == "create" {
        let changes = changes(kind, workspace, &mut arguments)?;
        let Parent { parent_id } = arguments.parse()?;
        return plans::change(workspace, move |plans| {
            plans.detail(plans.create(kind, parent_id, changes, Author::Agent)?.id)
        })
        .await;
    }
    let id = arguments.take::<Id>()?.get()?;
    match action {
        "revise" => {
            let changes =
                changes(plans::read(workspace, move |plans| plans.plan(id)).await?.kind, workspace, &mut arguments)?;
            let Nothing {} = arguments.parse()?;
            change_and_show(workspace, id, move |plans| plans.revise(id, changes, Author::Agent).map(drop)).await
        }
        "reflect" => {
            let Reflect { outcome, notes } = arguments.parse()?;
            change_and_show(workspace, id, move |plans| plans.reflect(id, &outcome, notes)).await
        }
        "history" => {
            let limit = arguments.parse::<Limit>()?.limit.unwrap_or(DEFAULT_HISTORY);
            plans::read(workspace, move |plans| plans.history(id, limit)).await
        }
        "stop" => {
            let Nothing {} = arguments.parse()?;
            plans::change(workspace, move |plans| plans.stop(id, Author::Agent)).await?;
            wait_while(&["running"], workspace, id, STOP_TIMEOUT).await
        }
        "delete" => {
            let Nothing {} = arguments.parse()?;
            plans::change(workspace, move |plans| plans.delete(id, Author::Agent)).await?;
            Ok(json!({ "deleted": id }))
        }
        _ => {
            let wait = arguments.parse::<Wait>()?.get()?.unwrap_or_default();
            call.during("Waiting", wait_while(&["running", "awaiting_approval"], workspace, id, wait)).await
        }
    }
}

pub async fn change_and_show(
    workspace: &Workspace,
    id: u32,
    work: impl FnOnce(&Plans<'_>) -> Result<()> + Send + 'static,
) -> Result<Value> {
    plans::change(workspace, move |plans| work(plans).and_then(|()| plans.detail(id))).await
}

/// Runs `job` in a task of its own, so that it outlasts a call that stops waiting for it.
pub async fn follow(job: Job, wait: Option<Duration>, call: &Call) -> Result<Value> {
    let workspace = job.workspace.clone();
    let id = job.plan_id;
    let wait = wait.unwrap_or(workspace.config().workspace.job_after);
    call.during("Running", tokio::time::timeout(wait, task::spawn(job.run()))).await.ok();
    let detail = plans::read(&workspace, move |plans| plans.detail(id)).await?;
    let note = "It has not finished. Wait for it with `get` and `wait_seconds`, or `stop` it.";
    let is_running = detail["state"] == "running";
    Ok(with_note(detail, is_running.then_some(note)))
}

/// Adds to the `note` of a result.
pub fn with_note(mut detail: Value, note: Option<&str>) -> Value {
    if let Some(note) = note {
        detail["note"] = detail["note"].as_str().map_or(note.into(), |earlier| format!("{earlier} {note}")).into();
    }
    detail
}

async fn wait_while(states: &[&str], workspace: &Workspace, id: u32, wait: Duration) -> Result<Value> {
    let poll = || plans::read(workspace, move |plans| plans.detail(id));
    wait_for(wait, poll, |detail: &Value| !states.iter().any(|state| detail["state"] == *state)).await
}

fn changes(kind: Kind, workspace: &Workspace, arguments: &mut Arguments) -> Result<Changes> {
    let Content { goal, constraints, steps, max_steps, needs_approval, note } = arguments.take()?;
    let steps = steps.map(|steps| StepDraft::read_all(steps, kind, workspace)).transpose()?;
    let max_iterations = if kind == Kind::Plan { arguments.take::<Iterations>()?.max_iterations } else { None };
    Ok(Changes { goal, constraints, steps, max_steps, max_iterations, needs_approval, note, seen_revision: None })
}
