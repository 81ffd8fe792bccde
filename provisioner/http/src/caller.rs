//! Who sent a request, and which workspaces they may use.

use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use napbox_base::admission::Tenant;
use napbox_base::{is_same_secret, now_us};
use napbox_shared::WorkspaceId;
use napbox_workspace::tokens::{self, PREFIX, TokenLimits};
use napbox_workspace::{Provisioner, Workspace};

use crate::{Access, Failure};

const NO_TOKEN: &str = r#"Bearer realm="napbox""#;
const WRONG_TOKEN: &str = r#"Bearer realm="napbox", error="invalid_token""#;

#[derive(Clone, PartialEq)]
pub enum Caller {
    /// Has the server's token, or needs none.
    Operator,
    /// Has a token for one workspace.
    Agent { workspace: WorkspaceId, token_id: String, limits: TokenLimits },
}

impl Caller {
    /// A workspace's token is enforced even under `--no-auth`, so that an app behaves the same in both modes.
    pub async fn identify(headers: &HeaderMap, access: &Access, provisioner: &Provisioner) -> Result<Self, Failure> {
        let advice = "send `Authorization: Bearer TOKEN` with the server's NAPBOX_TOKEN, \
            or the token that it printed at its start";
        match (access, bearer_token(headers)) {
            (Access::Bearer { token, .. }, Some(presented)) if is_same_secret(presented, token) => Ok(Self::Operator),
            (_, Some(presented)) if presented.starts_with(PREFIX) => {
                match tokens::find(provisioner.store(), presented).await? {
                    Some((workspace, token_id, limits)) => {
                        let caller = Self::Agent { workspace, token_id, limits };
                        if caller.has_expired() { Err(caller.refusal()) } else { Ok(caller) }
                    }
                    None => Err(Failure::unauthorized(
                        WRONG_TOKEN,
                        "this workspace token is wrong or was revoked; get another with POST /v1/workspaces/{id}/token",
                    )),
                }
            }
            (Access::Anyone, _) => Ok(Self::Operator),
            (_, Some(_)) => Err(Failure::unauthorized(WRONG_TOKEN, format!("the token is wrong; {advice}"))),
            (_, None) => Err(Failure::unauthorized(NO_TOKEN, format!("the request has no bearer token; {advice}"))),
        }
    }

    /// Whose share its requests to `workspace` use.
    pub async fn tenant(&self, workspace: &Workspace) -> Tenant {
        let tenant = workspace.site.tenant().await;
        if *self == Self::Operator { tenant.for_operator() } else { tenant }
    }

    pub fn only_reads(&self) -> bool {
        matches!(self, Self::Agent { limits, .. } if limits.only_reads)
    }

    /// `None` if its token never expires.
    pub fn time_left(&self) -> Option<Duration> {
        let Self::Agent { limits, .. } = self else { return None };
        Some(Duration::from_millis((limits.expires_ms? - now_us() / 1000).try_into().unwrap_or(0)))
    }

    pub fn has_expired(&self) -> bool {
        self.time_left() == Some(Duration::ZERO)
    }

    /// For a token that was good once.
    pub fn refusal(&self) -> Failure {
        let fate = if self.has_expired() { "has expired" } else { "was revoked" };
        let why = format!("this workspace token {fate}; get another with POST /v1/workspaces/{{id}}/token");
        Failure::unauthorized(WRONG_TOKEN, why)
    }

    /// The refusal is the same whether or not the workspace exists.
    pub fn may_use(&self, id: &WorkspaceId) -> Result<(), Failure> {
        match self {
            Self::Agent { workspace, .. } if workspace != id => {
                let why = format!("this token is for the workspace `{workspace}` alone, and not for `{id}`");
                Err(Failure::new(StatusCode::FORBIDDEN, why))
            }
            _ => Ok(()),
        }
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
