//! The dashboard's routes for one event, for the work that is running, and for usage.

use http::Method;
use napbox_base::now_ms;
use napbox_http::rest::input::Query;
use napbox_http::rest::output::Reply;
use napbox_http::rest::route::{Call, Route, Who};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::routes::answer;
use crate::{timeline, usage};

const DAY_MS: i64 = 86_400_000;

pub fn routes() -> Vec<Route> {
    let at = |path: &str| (Method::GET, format!("/dashboard/{path}"), Who::Operator);
    vec![
        Route::new(at("workspaces/{id}/event"), "", event, ""),
        Route::new(at("workspaces/{id}/work"), "", work, ""),
        Route::new(at("usage"), "", usage_by_owner, ""),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Which {
    began: i64,
}

async fn event(call: Call, Query(Which { began }): Query<Which>) -> Reply<Value> {
    answer(timeline::details(&call.existing_workspace().await?, began).await)
}

async fn work(call: Call, (): ()) -> Reply<Value> {
    answer(timeline::work(&call.existing_workspace().await?).await)
}

#[derive(Deserialize, JsonSchema)]
struct Period {
    days: u16,
}

async fn usage_by_owner(call: Call, Query(Period { days }): Query<Period>) -> Reply<Value> {
    answer(usage::by_owner(call.app.provisioner.store(), now_ms() - i64::from(days) * DAY_MS).await)
}
