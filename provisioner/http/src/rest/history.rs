//! Checkpoints, undo, restore and forks.

use http::StatusCode;
use napbox_shared::WorkspaceId;
use napbox_workspace::history::{MAX_DIFF_BYTES, Selection};
use napbox_workspace::{Checkpoint, CheckpointList, Diff, ForkOptions, Reversal, WorkspaceStatus};
use schemars::JsonSchema;
use serde::Deserialize;

use super::input::{Json, Query};
use super::output::{Removal, Reply, reply};
use super::route::Call;
use crate::Failure;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckpointQuery {
    /// Only those that changed this file or folder.
    path: Option<String>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// The most on a page; 100 by default.
    #[schemars(range(min = 1, max = 1000))]
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OnePath {
    /// Only this file or folder, as the model's tools take it.
    path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCheckpoint {
    /// What to call it.
    label: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewFork {
    /// The id of the new workspace.
    id: String,
    /// The checkpoint to begin with; by default the workspace as it is now.
    #[serde(alias = "at")]
    checkpoint: Option<String>,
    /// Whether it gets the present secrets too, and the servers on the host.
    #[serde(default)]
    secrets: bool,
}

pub async fn list_checkpoints(call: Call, Query(query): Query<CheckpointQuery>) -> Reply<CheckpointList> {
    let limit @ 1..=1000 = query.limit.unwrap_or(100) else {
        return Err(Failure::invalid("`limit` must be from 1 to 1000"));
    };
    let selection = Selection { id: query.cursor.filter(|cursor| !cursor.is_empty()), path: query.path };
    reply(call.existing_workspace().await?.history.list(selection, limit).await?)
}

pub async fn create_checkpoint(call: Call, Json(new): Json<NewCheckpoint>) -> Reply<Checkpoint> {
    reply(call.existing_workspace().await?.history.name(new.label).await?)
}

pub async fn get_diff(call: Call, Query(only): Query<OnePath>) -> Reply<Diff> {
    reply(call.existing_workspace().await?.history.diff(selection(&call, only), MAX_DIFF_BYTES).await?)
}

pub async fn undo(call: Call, Json(only): Json<OnePath>) -> Reply<Reversal> {
    let reversal = call.existing_workspace().await?.history.undo(selection(&call, only), true).await?;
    if reversal.checkpoint.is_none() && !reversal.conflicts.is_empty() {
        return Err(Failure::new(StatusCode::CONFLICT, reversal.message));
    }
    reply(reversal)
}

pub async fn restore(call: Call, Json(only): Json<OnePath>) -> Reply<Reversal> {
    reply(call.existing_workspace().await?.history.restore(selection(&call, only), true).await?)
}

pub async fn purge_history(call: Call, (): ()) -> Reply<Removal> {
    reply(Removal { removed: call.workspace().history.purge(None).await? })
}

pub async fn delete_checkpoint(call: Call, (): ()) -> Reply<Removal> {
    reply(Removal { removed: call.workspace().history.purge(Some(call.parameter("checkpoint"))).await? })
}

pub async fn fork(call: Call, Json(new): Json<NewFork>) -> Reply<WorkspaceStatus> {
    let id: WorkspaceId = new.id.parse().map_err(|error| Failure::invalid(format!("`id` cannot be used: {error}")))?;
    let mut options = ForkOptions::default();
    (options.checkpoint, options.secrets) = (new.checkpoint, new.secrets);
    reply(call.existing_workspace().await?.fork(id, options).await?.status().await)
}

fn selection(call: &Call, OnePath { path }: OnePath) -> Selection {
    Selection { id: Some(call.parameter("checkpoint").into()), path }
}
