//! The actions that `plan` and `mission` share.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::{id, number, texts, wait, wait_schema};
use crate::Workspace;
use crate::companion::plans::{self, Author, Changes, Desk, Job, Kind, StepDraft};
use crate::companion::wait_for;
use crate::progress::Progress;
use crate::tools::Arguments;

const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_HISTORY: u32 = 5;

/// The input schema of a tool with these `actions`, whose steps have `run`, and with its `own` arguments.
pub fn schema(actions: &[&str], run: Value, own: Value) -> Value {
    let step =
        json!({ "type": "object", "properties": { "title": { "type": "string" }, "run": run }, "required": ["title"] });
    let mut properties = json!({
        "action": { "type": "string", "enum": actions },
        "id": { "type": "integer", "description": "From `create` or `list`" },
        "goal": { "type": "string" },
        "constraints": { "type": "array", "items": { "type": "string" } },
        "steps": { "type": "array", "items": step, "description": "All of them, in order. Unchanged ones keep their status" },
        "max_steps": { "type": "integer", "description": "Default 12. Only the operator can raise it later" },
        "needs_approval": { "type": "boolean", "description": "Run nothing until the operator approves the revision" },
        "parent_id": { "type": "integer", "description": "For create: the plan or mission that this follows from" },
        "note": { "type": "string", "description": "For revise: what changed, and why" },
        "outcome": { "type": "string", "description": "For reflect: what came of it" },
        "notes": { "type": "string", "description": "For reflect: lessons, and what is left" },
        "limit": { "type": "integer", "description": "For history: how many runs" },
        "wait_seconds": wait_schema("The longest to wait for a run's end; with get, also for approval"),
    });
    for (name, schema) in own.as_object().into_iter().flatten() {
        properties[name] = schema.clone();
    }
    json!({ "type": "object", "properties": properties, "required": ["action"] })
}

/// Carries out any `action` that is not one tool's own.
pub async fn act(
    kind: Kind,
    action: &str,
    workspace: &Workspace,
    mut arguments: Arguments,
    progress: &Progress,
) -> Result<Value> {
    if action == "list" {
        arguments.finish()?;
        let name = if kind == Kind::Plan { "plans" } else { "missions" };
        return Ok(json!({ name: plans::look(workspace, |desk| desk.summaries(Some(kind)))? }));
    }
    if action == "create" {
        let (changes, parent_id) = (changes(kind, workspace, &mut arguments)?, number(&mut arguments, &["parent_id"])?);
        arguments.finish()?;
        return plans::change(workspace, |desk| desk.detail(desk.create(kind, parent_id, changes, Author::Agent)?.id));
    }
    let id = id(&mut arguments)?;
    match action {
        "revise" => {
            let changes = changes(plans::look(workspace, |desk| desk.plan(id))?.kind, workspace, &mut arguments)?;
            arguments.finish()?;
            change_and_show(workspace, id, |desk| desk.revise(id, changes, Author::Agent).map(drop))
        }
        "reflect" => {
            let (outcome, notes) = (arguments.required_text(&["outcome"])?, arguments.text(&["notes", "note"])?);
            arguments.finish()?;
            change_and_show(workspace, id, |desk| desk.reflect(id, &outcome, notes))
        }
        "history" => {
            let limit = number(&mut arguments, &["limit"])?.unwrap_or(DEFAULT_HISTORY);
            arguments.finish()?;
            plans::look(workspace, |desk| desk.history(id, limit))
        }
        "stop" => {
            arguments.finish()?;
            plans::change(workspace, |desk| desk.stop(id))?;
            wait_while(&["running"], workspace, id, STOP_TIMEOUT).await
        }
        "delete" => {
            arguments.finish()?;
            plans::change(workspace, |desk| desk.delete(id, Author::Agent)).map(|()| json!({ "deleted": id }))
        }
        _ => {
            let patience = wait(&mut arguments)?.unwrap_or_default();
            arguments.finish()?;
            progress.during("Waiting", wait_while(&["running", "awaiting_approval"], workspace, id, patience)).await
        }
    }
}

pub fn change_and_show(workspace: &Workspace, id: u32, work: impl FnOnce(&Desk<'_>) -> Result<()>) -> Result<Value> {
    plans::change(workspace, |desk| work(desk).and_then(|()| desk.detail(id)))
}

/// Runs `job` in a task of its own, so that it outlasts a call that stops waiting for it.
pub async fn follow(job: Job, patience: Option<Duration>, progress: &Progress) -> Result<Value> {
    let (workspace, id) = (job.workspace.clone(), job.plan_id);
    let patience = patience.unwrap_or(workspace.provisioner().config().workspace.job_after);
    progress.during("Running", tokio::time::timeout(patience, tokio::spawn(job.run()))).await.ok();
    let mut detail = plans::look(&workspace, |desk| desk.detail(id))?;
    if detail["state"] == "running" {
        detail["note"] = "It has not finished. Wait for it with `get` and `wait_seconds`, or `stop` it.".into();
    }
    Ok(detail)
}

async fn wait_while(states: &[&str], workspace: &Workspace, id: u32, patience: Duration) -> Result<Value> {
    let look = || std::future::ready(plans::look(workspace, |desk| desk.detail(id)));
    wait_for(patience, look, |detail: &Value| !states.iter().any(|state| detail["state"] == *state)).await
}

fn changes(kind: Kind, workspace: &Workspace, arguments: &mut Arguments) -> Result<Changes> {
    Ok(Changes {
        goal: arguments.text(&["goal", "title"])?,
        constraints: texts(arguments, &["constraints"])?,
        steps: arguments.list(&["steps"])?.map(|steps| StepDraft::read_all(steps, kind, workspace)).transpose()?,
        max_steps: number(arguments, &["max_steps"])?,
        max_iterations: if kind == Kind::Plan { number(arguments, &["max_iterations"])? } else { None },
        needs_approval: arguments.flag(&["needs_approval"])?,
        note: arguments.text(&["note", "reason"])?,
    })
}
