//! What the dashboard's and the screens' pages ask for. These routes change with the pages, and are no part of the API.

use http::{Method, StatusCode};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::{Json, Query};
use super::output::{Reply, reply};
use super::route::{Answer, Call, Route, Who};
use crate::blocking::blocking;
use crate::companion::attendant::{self, Command};
use crate::companion::plans::{self, Author, Changes, Kind, Trigger, parse_interval};
use crate::companion::{files, overview, screen, watch};
use crate::http::Failure;
use crate::{Error, Workspace, WorkspaceState};

const MAX_ROWS: usize = 2000;
const RECENT: u32 = 20;

pub fn routes() -> Vec<Route> {
    let at = |method, path: &str| (method, format!("/dashboard/workspaces{path}"), Who::Operator);
    vec![
        Route::new(at(Method::GET, ""), "", list, ""),
        Route::new(at(Method::GET, "/{id}"), "", show, ""),
        Route::new(at(Method::POST, "/{id}"), "", act, ""),
    ]
}

/// These take a screen's key, and never the token.
pub fn screen_routes() -> Vec<Route> {
    let at = |path: &str| (Method::POST, format!("/screens/{{id}}/{path}"), Who::Anyone);
    vec![Route::new(at("current"), "", current_screen, ""), Route::new(at("clicks"), "", click, "")]
}

#[derive(Deserialize, JsonSchema)]
struct ListQuery {
    #[serde(default)]
    search: String,
    state: Option<WorkspaceState>,
    limit: Option<usize>,
}

async fn list(call: Call, Query(query): Query<ListQuery>) -> Reply<Value> {
    let (provisioner, limit) = (call.app.provisioner.clone(), query.limit.unwrap_or(MAX_ROWS).min(MAX_ROWS));
    answer(blocking(move || overview::of_all(&provisioner, &query.search, query.state, limit)).await)
}

#[derive(Deserialize, JsonSchema)]
struct TabQuery {
    #[serde(default)]
    tab: String,
    /// A plan's id, or a folder.
    #[serde(default)]
    item: String,
    limit: Option<u32>,
}

async fn show(call: Call, Query(query): Query<TabQuery>) -> Reply<Value> {
    let workspace = call.existing_workspace().await?;
    let mut page = overview::of_one(&workspace).map_err(Error::from)?;
    // The rest of the page is still of use.
    page["tab"] = tab(&workspace, query).await.unwrap_or_else(|error| json!({ "error": format!("{error:#}") }));
    reply(page)
}

async fn tab(workspace: &Workspace, TabQuery { tab, item, limit }: TabQuery) -> anyhow::Result<Value> {
    Ok(match tab.as_str() {
        "timeline" => json!({ "events": workspace.provisioner().store().events(workspace.id())? }),
        "skills" => {
            json!({ "skills": workspace.without_waking(workspace.with_skills(|skills| skills.standings())).await? })
        }
        "files" => json!(files::list(workspace, &item, None).await?),
        "plans" | "missions" => plans::look(workspace, |desk| {
            let Ok(id) = item.parse() else { return Ok(json!({ "activity": desk.activity(RECENT)? })) };
            let history = desk.history(id, limit.unwrap_or(RECENT))?;
            Ok(json!({ "plan": desk.detail(id)?, "history": history, "lineage": desk.lineage(id)? }))
        })?,
        "watchers" => {
            json!({ "changes": watch::latest_changes(workspace).await?, "watchers": watch::list(workspace)? })
        }
        "screen" => json!({
            "key": screen::key(workspace)?,
            "screen_dir": screen::screen_dir(workspace),
            "current": screen::current(workspace, None).await?,
            "clicks": screen::latest_clicks(workspace, RECENT)?,
        }),
        _ => json!({}),
    })
}

/// serde refuses unknown fields only in variants that have braces.
#[derive(Deserialize, JsonSchema)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
enum Act {
    Wake {},
    Sleep {},
    Reset {},
    /// Without an id it makes a plan or a mission.
    SetGoal {
        id: Option<u32>,
        is_mission: bool,
        goal: String,
        constraints: Vec<String>,
        max_steps: u32,
        max_iterations: Option<u32>,
        needs_approval: bool,
    },
    Approve {
        id: u32,
        revision: u32,
    },
    Hold {
        id: u32,
    },
    Run {
        id: u32,
    },
    Resume {
        id: u32,
    },
    Stop {
        id: u32,
    },
    Delete {
        id: u32,
    },
    Schedule {
        id: u32,
        every: Option<String>,
    },
    Pause {
        id: u32,
    },
    Unschedule {
        id: u32,
    },
    Unwatch {
        id: u32,
    },
}

async fn act(call: Call, Json(act): Json<Act>) -> Reply<Value> {
    answer(carry_out(&call.existing_workspace().await?, act).await)
}

async fn carry_out(workspace: &Workspace, act: Act) -> anyhow::Result<Value> {
    let by = Author::Operator;
    let start =
        |id, trigger| plans::change(workspace, |desk| desk.start(id, trigger)).map(|job| tokio::spawn(job.run()));
    match act {
        Act::Wake {} => attendant::command(workspace, Command::Wake).await?,
        Act::Sleep {} => attendant::command(workspace, Command::Sleep).await?,
        Act::Reset {} => attendant::command(workspace, Command::Reset).await?,
        Act::SetGoal { id, is_mission, goal, constraints, max_steps, max_iterations, needs_approval } => {
            let changes = Changes {
                goal: Some(goal),
                constraints: Some(constraints),
                max_steps: Some(max_steps),
                max_iterations,
                needs_approval: Some(needs_approval),
                ..Changes::default()
            };
            let plan = plans::change(workspace, |desk| match id {
                Some(id) => desk.revise(id, changes, by),
                None => desk.create(if is_mission { Kind::Mission } else { Kind::Plan }, None, changes, by),
            })?;
            return Ok(json!({ "id": plan.id }));
        }
        Act::Approve { id, revision } => plans::change(workspace, |desk| desk.approve(id, Some(revision)))?,
        Act::Hold { id } => plans::change(workspace, |desk| desk.approve(id, None))?,
        Act::Run { id } => drop(start(id, Trigger::Run)?),
        Act::Resume { id } => drop(start(id, Trigger::Resume)?),
        Act::Stop { id } => plans::change(workspace, |desk| desk.stop(id))?,
        Act::Delete { id } => plans::change(workspace, |desk| desk.delete(id, by))?,
        Act::Schedule { id, every } => {
            let every = every.as_deref().map(parse_interval).transpose()?;
            plans::change(workspace, |desk| desk.schedule(id, every, by))?;
        }
        Act::Pause { id } => plans::change(workspace, |desk| desk.pause(id, by))?,
        Act::Unschedule { id } => plans::change(workspace, |desk| desk.unschedule(id, by))?,
        Act::Unwatch { id } => drop(watch::remove(workspace, id)?),
    }
    Ok(json!({}))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Look {
    key: String,
    version: u32,
}

async fn current_screen(call: Call, Json(look): Json<Look>) -> Reply<Value> {
    answer(screen::current(&workspace_of_screen(&call, &look.key)?, Some(look.version)).await)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Report {
    key: String,
    click: screen::Click,
}

async fn click(call: Call, Json(report): Json<Report>) -> Reply<Value> {
    answer(screen::click(&workspace_of_screen(&call, &report.key)?, report.click).map(|()| json!({})))
}

/// The refusal is the same whether or not the workspace exists.
fn workspace_of_screen(call: &Call, key: &str) -> Answer<Workspace> {
    let workspace = call.parameter("id").parse().ok().map(|id| call.app.provisioner.workspace(id));
    let why = "this link does not open a screen; ask the agent for the whole link, with the part after #";
    workspace.filter(|workspace| screen::is_key(workspace, key)).ok_or_else(|| Failure::new(StatusCode::FORBIDDEN, why))
}

fn answer(outcome: anyhow::Result<Value>) -> Reply<Value> {
    reply(outcome.map_err(Error::from)?)
}
