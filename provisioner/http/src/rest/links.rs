//! Makes and revokes a workspace's links.

use std::time::Duration;

use napbox_base::rfc3339;
use napbox_workspace::links::{self, LinkTarget, NewLink};
use napbox_workspace::tokens::MAX_SECONDS;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::input::Json;
use super::output::{Removal, Reply, reply};
use super::route::Call;
use crate::{Caller, Failure};

const DEFAULT_SECONDS: u64 = 3600;

/// A link to one file or one port.
#[derive(Serialize, JsonSchema)]
pub struct Link {
    /// Absolute, and needs no header. It holds a secret, and cannot be shown again.
    url: String,
    /// What revokes it, which is no secret.
    link_id: String,
    /// In RFC 3339.
    expires_at: String,
}

/// It takes either `file` or `port`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LinkRequest {
    /// A path, as for a download.
    #[schemars(length(min = 1))]
    file: Option<String>,
    /// That of an HTTP server in the sandbox.
    #[schemars(range(min = 1))]
    port: Option<u16>,
    /// In seconds; an hour by default. A link never outlasts the token that made it.
    #[schemars(range(min = 1, max = MAX_SECONDS))]
    expires_in: Option<u64>,
}

pub async fn create_link(call: Call, Json(request): Json<LinkRequest>) -> Reply<Link> {
    let target = match (request.file, request.port) {
        (Some(path), None) => LinkTarget::File(path),
        (None, Some(port)) => LinkTarget::Port(port),
        _ => return Err(Failure::invalid("a link leads to one thing; give either `file` or `port`")),
    };
    let token = match &call.caller {
        Some(Caller::Agent { token_id, limits, .. }) => Some((token_id.clone(), *limits)),
        _ => None,
    };
    let new = NewLink { target, expires_in: Duration::from_secs(request.expires_in.unwrap_or(DEFAULT_SECONDS)), token };
    let asked_at = call.host.as_ref().and_then(|host| host.to_str().ok());
    let link = call.app.links.issue(&call.workspace(), new, asked_at).await?;
    reply(Link { url: link.url, link_id: link.id, expires_at: rfc3339(link.expires_at) })
}

pub async fn revoke_link(call: Call, (): ()) -> Reply<Removal> {
    reply(Removal { removed: links::revoke(&call.workspace(), Some(call.parameter("link_id"))).await? })
}

pub async fn revoke_links(call: Call, (): ()) -> Reply<Removal> {
    reply(Removal { removed: links::revoke(&call.workspace(), None).await? })
}
