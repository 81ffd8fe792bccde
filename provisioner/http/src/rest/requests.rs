//! Lists and answers what waits for the operator.

use napbox_base::{Error, blocking};
use napbox_config::Request;
use napbox_config::access::Answer;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::input::{Json, Query};
use super::output::{Reply, reply};
use super::route::Call;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RequestQuery {
    /// Only those of this workspace.
    workspace: Option<String>,
    /// The approved hosts and keys, in place of those that wait.
    #[serde(default)]
    approved: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    /// Whether a host is allowed for every workspace, and not only for the one that asked.
    #[serde(default)]
    always: bool,
}

/// Oldest first.
#[derive(Serialize, JsonSchema)]
pub struct RequestList {
    requests: Vec<Request>,
}

pub async fn list_requests(call: Call, Query(query): Query<RequestQuery>) -> Reply<RequestList> {
    let config = call.app.provisioner.host().config.refresh().await;
    let listing = blocking(move || Ok(if query.approved { config.approved_requests() } else { config.requests() }));
    let mut requests = listing.await.map_err(Error::from)??;
    requests.retain(|request| query.workspace.is_none() || request.workspace == query.workspace);
    reply(RequestList { requests })
}

pub async fn approve_request(call: Call, Json(approval): Json<Approval>) -> Reply<Request> {
    answer(call, if approval.always { Answer::Always } else { Answer::Approved }).await
}

pub async fn deny_request(call: Call, (): ()) -> Reply<Request> {
    call.app.provisioner.store().make_room(napbox_workspace::Draw::All).await;
    answer(call, Answer::Denied).await
}

async fn answer(call: Call, answer: Answer) -> Reply<Request> {
    let (config, id) = (call.app.provisioner.config(), call.parameter("request").to_owned());
    reply(blocking(move || Ok(config.answer(&id, answer))).await.map_err(Error::from)??)
}
