//! Issues and revokes a workspace's tokens.

use napbox_base::Error;
use napbox_workspace::tokens;
use schemars::JsonSchema;
use serde::Serialize;

use super::output::{Removal, Reply, reply};
use super::route::Call;
use crate::Caller;

/// A token for one workspace.
#[derive(Serialize, JsonSchema)]
pub struct Token {
    /// For `Authorization: Bearer`. It cannot be shown again.
    token: String,
    /// What revokes it: its SHA-256 in hexadecimal, which is no secret.
    token_id: String,
}

pub async fn issue_token(call: Call, (): ()) -> Reply<Token> {
    let issued = tokens::issue(&call.workspace()).await?;
    end_sessions(&call, &issued.displaced);
    reply(Token { token: issued.token, token_id: issued.id })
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
