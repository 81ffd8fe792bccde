//! The `mission` tool.

use std::time::Duration;

use anyhow::{Result, ensure};
use napbox_config::Config;
use napbox_workspace::tool::listed_schema;
use napbox_workspace::{Arguments, Call, ToolOutput};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::planning::{self, Limit, change_and_show, with_note};
use super::{Id, Wait, begin};
use crate::plans::{self, Author, Kind, Trigger, parse_interval};

#[rustfmt::skip]
const ACTIONS: &[&str] = &[
    "create", "list", "get", "revise", "run", "resume", "stop", "history", "lineage", "activity", "schedule", "pause",
    "unschedule", "reflect", "delete",
];
const DEFAULT_ACTIVITY: u32 = 20;
const SERVER_NOTE: &str = "A schedule fires only while a napbox server runs or cron calls `napbox tick`.";
const SCHEDULE_NOTE: &str = "A run cannot wake you: read its results with `history`.";
const PAUSED_NOTE: &str = "It is still paused; `schedule` without `every` ends the pause.";
const UNAPPROVED_NOTE: &str = "Its turns are skipped until the operator approves this revision.";
const STEPLESS_NOTE: &str = "Its turns are skipped until it has steps.";
const STILL_SCHEDULED_NOTE: &str = "Its schedule goes on; `pause` or `unschedule` ends that.";
const INTERRUPTED_NOTE: &str = "The last step of an interrupted run may have done all, part or none of its work; check \
    before you run it again.";
const COMMAND: &str = "A command, killed after ten minutes, or {tool: bash, arguments: {command, timeout_ms}}";
const DESCRIPTION: &str = "`run` goes through them and stops at the first failure; `resume` goes on from there. \
    `schedule` repeats it, never two at once, and pauses after repeated failures; without `every` it ends a pause. \
    `history` has one mission's runs, `activity` those of all, and `lineage` its family.";

#[derive(Deserialize, JsonSchema)]
struct Interval {
    /// For schedule: an interval, such as 30m or 1d
    #[schemars(extend("aliases" = ["interval"]))]
    every: Option<String>,
    #[schemars(extend("hidden" = true))]
    every_minutes: Option<u32>,
}

pub fn schema(config: &Config) -> Value {
    let call = json!({
        "type": "object",
        "properties": {
            "tool": { "type": "string", "enum": ["code_project_run", "tool_foundry_call"] },
            "arguments": { "type": "object" },
        },
        "required": ["tool", "arguments"],
    });
    let (step, run) = match plans::missions_run_commands(config) {
        true => (
            "a shell command",
            json!({ "anyOf": [{ "type": "string" }, { "type": "object" }], "description": COMMAND }),
        ),
        false => ("a workbench project or a Foundry tool", call),
    };
    let description = format!("Keep a mission: steps that each run {step}. {DESCRIPTION}");
    planning::schema(&description, ACTIONS, run, &[listed_schema::<Interval>()])
}

pub async fn call(call: Call, mut arguments: Arguments) -> Result<ToolOutput> {
    let workspace = &call.workspace;
    let answer = match begin(&call, &mut arguments, ACTIONS).await? {
        action @ ("run" | "resume") => {
            let id = arguments.take::<Id>()?.get()?;
            let wait = arguments.parse::<Wait>()?.get()?;
            let trigger = if action == "run" { Trigger::Run } else { Trigger::Resume };
            planning::follow(
                plans::change(workspace, move |plans| plans.start(id, trigger, Author::Agent)).await?,
                wait,
                &call,
            )
            .await?
        }
        "schedule" => {
            let id = arguments.take::<Id>()?.get()?;
            let every = interval(arguments.parse()?)?;
            let detail = change_and_show(workspace, id, move |plans| plans.schedule(id, every, Author::Agent)).await?;
            let paused = detail["schedule"]["paused_by"].is_string().then_some(PAUSED_NOTE);
            let unapproved = (detail["state"] == "awaiting_approval").then_some(UNAPPROVED_NOTE);
            let server = workspace.config().cluster.is_none().then_some(SERVER_NOTE);
            let stepless = detail["steps"].as_array().is_some_and(Vec::is_empty).then_some(STEPLESS_NOTE);
            [paused, unapproved, stepless, server, Some(SCHEDULE_NOTE)].into_iter().fold(detail, with_note)
        }
        action @ ("pause" | "unschedule" | "lineage") => {
            let id = arguments.parse::<Id>()?.get()?;
            match action {
                "pause" => change_and_show(workspace, id, move |plans| plans.pause(id, Author::Agent)).await?,
                "unschedule" => {
                    change_and_show(workspace, id, move |plans| plans.unschedule(id, Author::Agent)).await?
                }
                _ => plans::read(workspace, move |plans| plans.lineage(id)).await?,
            }
        }
        "activity" => {
            let limit = arguments.parse::<Limit>()?.limit.unwrap_or(DEFAULT_ACTIVITY);
            json!({ "runs": plans::read(workspace, move |plans| plans.activity(limit)).await? })
        }
        "stop" => {
            let detail = planning::act(Kind::Mission, "stop", &call, arguments).await?;
            let goes_on = detail["schedule"].is_object() && detail["schedule"]["paused_by"].is_null();
            with_note(detail, goes_on.then_some(STILL_SCHEDULED_NOTE))
        }
        shared => planning::act(Kind::Mission, shared, &call, arguments).await?,
    };
    let was_interrupted = [&answer["last_run"], &answer["runs"][0]].iter().any(|run| run["state"] == "interrupted");
    Ok(ToolOutput::json(with_note(answer, was_interrupted.then_some(INTERRUPTED_NOTE))))
}

fn interval(Interval { every, every_minutes: minutes }: Interval) -> Result<Option<Duration>> {
    ensure!(every.is_none() || minutes.is_none(), "give `every` or `every_minutes`, and not both");
    every.or(minutes.map(|minutes| format!("{minutes}m"))).as_deref().map(parse_interval).transpose()
}
