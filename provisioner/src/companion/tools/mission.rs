//! The `mission` tool.

use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};

use super::planning::{self, change_and_show};
use super::{begin, id, number, output, wait};
use crate::Workspace;
use crate::companion::plans::{self, Author, Kind, Trigger, parse_interval};
use crate::progress::Progress;
use crate::tools::{Arguments, Tool, ToolOutput};

#[rustfmt::skip]
const ACTIONS: &[&str] = &[
    "create", "list", "get", "revise", "run", "resume", "stop", "history", "lineage", "activity", "schedule", "pause",
    "unschedule", "reflect", "delete",
];
const DEFAULT_ACTIVITY: u32 = 20;
const SCHEDULE_NOTE: &str = "A schedule fires only while a napbox server runs or cron calls `napbox tick`, and it \
    cannot wake you: read its results with `history`.";

pub struct Mission;

#[async_trait]
impl Tool for Mission {
    fn name(&self) -> &'static str {
        "mission"
    }

    async fn describe(&self, _: &Workspace) -> Option<Value> {
        let run = json!({
            "type": "object",
            "properties": {
                "tool": { "type": "string", "enum": ["code_project_run", "tool_foundry_call"] },
                "arguments": { "type": "object" },
            },
            "required": ["tool", "arguments"],
        });
        let own =
            json!({ "every": { "type": "string", "description": "For schedule: an interval, such as 30m or 1d" } });
        Some(json!({
            "description": "Keep a mission: steps that each run a workbench project or a Foundry tool. `run` goes \
                through them and stops at the first failure; `resume` goes on from there. `schedule` repeats it, \
                never two at once, and pauses after repeated failures; without `every` it ends a pause. `history` \
                has one mission's runs, `activity` those of all, and `lineage` its family.",
            "inputSchema": planning::schema(ACTIONS, run, own),
            "annotations": { "readOnlyHint": false, "destructiveHint": true, "idempotentHint": false, "openWorldHint": true },
        }))
    }

    async fn call(&self, workspace: &Workspace, mut arguments: Arguments, progress: &Progress) -> Result<ToolOutput> {
        output(match begin(self.name(), workspace, &mut arguments, ACTIONS)? {
            action @ ("run" | "resume") => {
                let (id, patience) = (id(&mut arguments)?, wait(&mut arguments)?);
                arguments.finish()?;
                let trigger = if action == "run" { Trigger::Run } else { Trigger::Resume };
                let job = plans::change(workspace, |desk| desk.start(id, trigger))?;
                planning::follow(job, patience, progress).await?
            }
            "schedule" => {
                let (id, every) = (id(&mut arguments)?, interval(&mut arguments)?);
                arguments.finish()?;
                let mut detail = change_and_show(workspace, id, |desk| desk.schedule(id, every, Author::Agent))?;
                detail["note"] = SCHEDULE_NOTE.into();
                detail
            }
            action @ ("pause" | "unschedule" | "lineage") => {
                let id = id(&mut arguments)?;
                arguments.finish()?;
                match action {
                    "pause" => change_and_show(workspace, id, |desk| desk.pause(id, Author::Agent))?,
                    "unschedule" => change_and_show(workspace, id, |desk| desk.unschedule(id, Author::Agent))?,
                    _ => plans::look(workspace, |desk| desk.lineage(id))?,
                }
            }
            "activity" => {
                let limit = number(&mut arguments, &["limit"])?.unwrap_or(DEFAULT_ACTIVITY);
                arguments.finish()?;
                json!({ "runs": plans::look(workspace, |desk| desk.activity(limit))? })
            }
            shared => planning::act(Kind::Mission, shared, workspace, arguments, progress).await?,
        })
    }
}

fn interval(arguments: &mut Arguments) -> Result<Option<Duration>> {
    let (every, minutes) = (arguments.text(&["every", "interval"])?, number(arguments, &["every_minutes"])?);
    ensure!(every.is_none() || minutes.is_none(), "give `every` or `every_minutes`, and not both");
    every.or(minutes.map(|minutes| format!("{minutes}m"))).as_deref().map(parse_interval).transpose()
}
