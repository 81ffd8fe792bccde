//! What workspaces have used.

use napbox_workspace::{UsageFilter, UsageReport};
use schemars::JsonSchema;
use serde::Deserialize;

use super::input::{Query, time};
use super::output::{Reply, reply};
use super::route::Call;
use crate::Failure;

/// A misspelt filter is refused, since it would count other users' workspaces.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UsageQuery {
    /// Only what workspaces used while they had this owner.
    owner: Option<String>,
    /// Only this workspace, which may have been destroyed.
    workspace: Option<String>,
    /// The period's start: RFC 3339, or seconds since 1970.
    #[schemars(example = &"2026-01-01T00:00:00Z")]
    since: Option<String>,
    /// Its end, which is not part of it.
    #[schemars(example = &"2026-02-01T00:00:00Z")]
    until: Option<String>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// The most workspaces on a page; 1,000 by default.
    #[schemars(range(min = 1, max = 10_000))]
    limit: Option<usize>,
}

pub async fn get_usage(call: Call, Query(query): Query<UsageQuery>) -> Reply<UsageReport> {
    let after = query.cursor.filter(|cursor| !cursor.is_empty()).map(|cursor| cursor.parse()).transpose();
    let mut filter = UsageFilter::default();
    filter.after = after.map_err(|_| Failure::invalid("`cursor` must be the `next_cursor` of the page before"))?;
    filter.workspace = query.workspace.map(|id| id.parse()).transpose().map_err(Failure::invalid)?;
    filter.owner = query.owner;
    filter.since = time("since", query.since)?;
    filter.until = time("until", query.until)?;
    filter.limit = query.limit;
    reply(call.app.provisioner.usage(filter).await?)
}
