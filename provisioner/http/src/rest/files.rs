//! A workspace's files and offloads.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use napbox_workspace::{Download, FileContent, FileInfo, FileList, FileQuery};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::input::{Json, Query, time};
use super::openapi::Operation;
use super::output::{Output, Removal, Reply, reply};
use super::route::{Answer, Call};
use crate::Failure;
use crate::body::Body;
use crate::download::response_of;

/// An offload stays raw, so it may have any number of values.
type Offloaded<T> = Json<T, 64, { usize::MAX }>;

#[derive(Deserialize, JsonSchema)]
pub struct ListingQuery {
    /// List instead the files, at any depth, that changed at this time or later: RFC 3339, or seconds since 1970.
    #[schemars(example = &"2026-01-31T12:00:00Z")]
    since: Option<String>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// The most entries on a page; 1,000 by default.
    #[schemars(range(min = 1, max = 10_000))]
    limit: Option<usize>,
}

impl ListingQuery {
    fn check(self) -> Answer<FileQuery> {
        let mut query = FileQuery::default();
        query.since = time("since", self.since)?;
        query.after = self.cursor;
        query.limit = self.limit;
        query.checked_limit()?;
        Ok(query)
    }
}

pub async fn list_files(call: Call, Query(query): Query<ListingQuery>) -> Reply<FileList> {
    let query = query.check()?;
    reply(call.existing_workspace().await?.files.list_anywhere(&call.context, call.parameter("path"), query).await?)
}

pub enum FileOrListing {
    File(Box<FileContent>),
    Listing(FileList),
}

pub async fn download(call: Call, Query(query): Query<ListingQuery>) -> Answer<FileOrListing> {
    let query = query.check()?;
    let path = call.parameter("path");
    let workspace = call.existing_workspace().await?;
    Ok(match workspace.files.download_anywhere(&call.context, path).await? {
        Download::File(file) => FileOrListing::File(file),
        Download::Folder => FileOrListing::Listing(workspace.files.list_anywhere(&call.context, path, query).await?),
    })
}

impl Output for FileOrListing {
    const IS_TRANSFER: bool = true;

    /// A file may be of any type, JSON too, so no schema holds for all answers.
    fn describe(operation: &mut Operation<'_>) {
        operation.gives_bytes("*/*");
    }
}

impl IntoResponse for FileOrListing {
    fn into_response(self) -> Response {
        match self {
            Self::File(file) => response_of(file),
            Self::Listing(listing) => axum::Json(listing).into_response(),
        }
    }
}

pub async fn upload(call: Call, body: Body) -> Reply<FileInfo> {
    let limit = call.app.provisioner.config().workspace.max_upload_size;
    if body.announced > limit {
        let why =
            format!("the file is over the limit of {limit} bytes for an upload; raise `workspace.max_upload_size`");
        return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, why));
    }
    reply(call.receiving_workspace().await?.files.upload_anywhere(call.parameter("path"), body.content).await?)
}

pub async fn delete_file(call: Call, (): ()) -> Reply<Removal> {
    let Some(workspace) = call.find_workspace().await? else { return reply(Removal { removed: false }) };
    reply(Removal { removed: workspace.files.delete_anywhere(call.parameter("path")).await? })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Context {
    /// Each becomes one line of JSON. Base64 content in them moves to files.
    #[schemars(with = "Vec<serde_json::Value>")]
    messages: Box<RawValue>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ToolResult {
    /// The id of the tool call.
    #[schemars(length(min = 1, max = 1024))]
    id: String,
    /// A string or a list of content blocks is stored as text, and anything else as JSON.
    #[schemars(with = "serde_json::Value")]
    content: Box<RawValue>,
}

/// Where an offload lies.
#[derive(Serialize, JsonSchema)]
pub struct Offload {
    /// As the model's tools and commands reach it.
    path: String,
}

pub async fn offload_context(call: Call, Json(context): Offloaded<Context>) -> Reply<Offload> {
    if !context.messages.get().starts_with('[') {
        return Err(Failure::invalid("`messages` in the body must be a sequence"));
    }
    let workspace = call.receiving_workspace().await?;
    reply(Offload { path: workspace.files.offload_raw_context(call.parameter("session"), context.messages).await? })
}

pub async fn offload_tool_result(call: Call, Json(result): Offloaded<ToolResult>) -> Reply<Offload> {
    let session = call.parameter("session");
    let workspace = call.receiving_workspace().await?;
    reply(Offload { path: workspace.files.offload_raw_result(session, &result.id, result.content).await? })
}
