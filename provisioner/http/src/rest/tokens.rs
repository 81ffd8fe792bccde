//! Issues and revokes a workspace's tokens.

use std::time::{Duration, UNIX_EPOCH};

use napbox_base::{Error, now_us, rfc3339};
use napbox_workspace::tokens::{self, MAX_SECONDS, TokenLimits};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::input::Json;
use super::output::{Removal, Reply, reply};
use super::route::Call;
use crate::{Caller, Failure};

/// A token for one workspace.
#[derive(Serialize, JsonSchema)]
pub struct Token {
    /// For `Authorization: Bearer`. It cannot be shown again.
    token: String,
    /// What revokes it: its SHA-256 in hexadecimal, which is no secret.
    token_id: String,
    scope: Scope,
    /// In RFC 3339; null if it never expires.
    expires_at: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// In seconds. By default it never expires.
    #[schemars(range(min = 1, max = MAX_SECONDS))]
    expires_in: Option<u64>,
    #[serde(default)]
    scope: Scope,
}

/// An agent's rights, or only reading, which changes nothing and wakes nothing.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Scope {
    #[default]
    Agent,
    Read,
}

pub async fn issue_token(call: Call, Json(NewToken { expires_in, scope }): Json<NewToken>) -> Reply<Token> {
    if expires_in.is_some_and(|seconds| !(1..=MAX_SECONDS).contains(&seconds)) {
        let why = format!("`expires_in` must be from 1 to {MAX_SECONDS} seconds; leave it out for a lasting token");
        return Err(Failure::invalid(why));
    }
    let expires_ms = expires_in.map(|seconds| now_us() / 1000 + seconds as i64 * 1000);
    let issued = tokens::issue(&call.workspace(), TokenLimits { expires_ms, only_reads: scope == Scope::Read }).await?;
    end_sessions(&call, &issued.displaced);
    let expires_at = expires_ms.map(|ms| rfc3339(UNIX_EPOCH + Duration::from_millis(ms.unsigned_abs())));
    reply(Token { token: issued.token, token_id: issued.id, scope, expires_at })
}

pub async fn revoke_token(call: Call, (): ()) -> Reply<Removal> {
    revoke(&call, Some(call.parameter("token_id").to_ascii_lowercase())).await
}

pub async fn revoke_tokens(call: Call, (): ()) -> Reply<Removal> {
    revoke(&call, None).await
}

async fn revoke(call: &Call, token_id: Option<String>) -> Reply<Removal> {
    let Some(workspace) = call.find_workspace().await? else { return reply(Removal { removed: false }) };
    let revoked = workspace.store().forget_tokens(token_id).await.map_err(Error::from)?;
    end_sessions(call, &revoked);
    reply(Removal { removed: !revoked.is_empty() })
}

fn end_sessions(call: &Call, token_ids: &[String]) {
    if !token_ids.is_empty() {
        let is_revoked = |it: &Caller| matches!(it, Caller::Agent { token_id, .. } if token_ids.contains(token_id));
        call.app.mcp.end_sessions(call.id(), is_revoked);
    }
}
