//! The dashboard's route for a file's bytes. Unlike the API's download, it wakes nothing.

use http::Method;
use napbox_http::rest::FileOrListing;
use napbox_http::rest::input::Query;
use napbox_http::rest::route::{Answer, Call, Route, Who};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::contents;

pub fn routes() -> Vec<Route> {
    vec![Route::new((Method::GET, "/dashboard/workspaces/{id}/file".into(), Who::Operator), "", file, "")]
}

#[derive(Deserialize, JsonSchema)]
struct Which {
    path: String,
}

async fn file(call: Call, Query(Which { path }): Query<Which>) -> Answer<FileOrListing> {
    Ok(FileOrListing::File(contents::open(&call.existing_workspace().await?, &path).await?))
}
