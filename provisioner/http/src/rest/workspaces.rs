//! Listing workspaces, and their lifecycle and settings.

use std::collections::BTreeMap;

use napbox_sandbox::WorkspaceState;
use napbox_workspace::{CurrentSettings, WorkspaceFilter, WorkspacePage, WorkspaceSettings, WorkspaceStatus};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::input::{Json, Query};
use super::output::{Removal, Reply, reply};
use super::route::{Answer, Call};
use crate::Failure;

/// A misspelt filter is refused, since it would list other users' workspaces.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListQuery {
    /// Only those in this state.
    state: Option<WorkspaceState>,
    /// Only those with this owner.
    owner: Option<String>,
    /// Only those with all these labels: NAME=VALUE, with commas between.
    #[serde(alias = "labels")]
    #[schemars(example = &"team=sales,plan=free")]
    label: Option<String>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// The most on a page; 100 by default.
    #[schemars(range(min = 1, max = 1000))]
    limit: Option<usize>,
}

pub async fn list_workspaces(call: Call, Query(query): Query<ListQuery>) -> Reply<WorkspacePage> {
    let after = query.cursor.filter(|cursor| !cursor.is_empty()).map(|cursor| cursor.parse()).transpose();
    let mut filter = WorkspaceFilter::default();
    filter.after = after.map_err(|_| Failure::invalid("`cursor` must be the `next_cursor` of the page before"))?;
    filter.labels = query.label.as_deref().map(parse_labels).transpose()?.unwrap_or_default();
    filter.state = query.state;
    filter.owner = query.owner;
    filter.limit = query.limit;
    reply(call.app.provisioner.list_workspaces(filter).await?)
}

/// A value may hold commas and a name cannot, so a part without `=` belongs to the value before it.
fn parse_labels(text: &str) -> Answer<BTreeMap<String, String>> {
    let mut labels: Vec<(String, String)> = Vec::new();
    for part in text.split(',') {
        match (part.split_once('='), labels.last_mut()) {
            (Some((name, value)), _) => labels.push((name.into(), value.into())),
            (None, Some((_, value))) => *value += &format!(",{part}"),
            (None, None) => {
                return Err(Failure::invalid(format!("label={text:?} has no value; write label=NAME=VALUE")));
            }
        }
    }
    Ok(labels.into_iter().collect())
}

pub async fn get_status(call: Call, (): ()) -> Reply<WorkspaceStatus> {
    reply(call.existing_workspace().await?.status().await)
}

pub async fn configure(call: Call, Json(settings): Json<WorkspaceSettings>) -> Reply<CurrentSettings> {
    let workspace = call.workspace();
    workspace.configure(settings).await?;
    reply(workspace.settings().await?)
}

pub async fn get_settings(call: Call, (): ()) -> Reply<CurrentSettings> {
    reply(call.existing_workspace().await?.settings().await?)
}

pub async fn initialize(call: Call, (): ()) -> Reply<WorkspaceStatus> {
    let workspace = call.workspace();
    workspace.initialize().await?;
    reply(workspace.status().await)
}

pub async fn close(call: Call, (): ()) -> Reply<WorkspaceStatus> {
    let workspace = call.workspace();
    workspace.close().await;
    reply(workspace.status().await)
}

pub async fn reset(call: Call, (): ()) -> Reply<WorkspaceStatus> {
    let workspace = call.workspace();
    workspace.reset(&call.context).await?;
    reply(workspace.status().await)
}

pub async fn destroy(call: Call, (): ()) -> Reply<Removal> {
    let removed = call.find_workspace().await?.is_some();
    // Destroy it even if it was not found, since a crash may have interrupted an earlier attempt.
    call.workspace().destroy().await?;
    call.app.mcp.end_sessions(call.id(), |_| true);
    reply(Removal { removed })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OwnerQuery {
    /// Whose workspaces to destroy.
    #[schemars(length(min = 1))]
    owner: String,
}

/// The outcome of destroying an owner's workspaces.
#[derive(Serialize, JsonSchema)]
pub struct Destroyed {
    /// False if the owner had none.
    removed: bool,
    /// Their ids.
    workspaces: Vec<String>,
}

pub async fn destroy_by_owner(call: Call, Query(query): Query<OwnerQuery>) -> Reply<Destroyed> {
    let outcome = call.app.provisioner.destroy_workspaces_of(&query.owner).await?;
    outcome.destroyed.iter().for_each(|id| call.app.mcp.end_sessions(id, |_| true));
    if let Some(first) = outcome.failures.first() {
        let (gone, left) = (outcome.destroyed.len(), outcome.failures.len());
        let why = format!("destroyed: {gone}, left: {left}, so repeat the request; the first failure: {first}");
        return Err(first.kind().error(why).into());
    }
    let workspaces: Vec<_> = outcome.destroyed.iter().map(ToString::to_string).collect();
    reply(Destroyed { removed: !workspaces.is_empty(), workspaces })
}
