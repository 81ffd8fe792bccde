//! Tokens that grant access to one workspace. Only their digests are stored, and those serve as their ids.

use napbox_base::Error;
use napbox_shared::{WorkspaceId, random_token, sha256_hex};
use napbox_store::Store;
pub use napbox_store::TokenLimits;

use crate::{WakePolicy, Workspace};

/// Distinguishes these tokens from the server's own, for napbox and for secret scanners.
pub const PREFIX: &str = "napbox_ws_";
/// Ten years. A longer life is surely a date, or in another unit.
pub const MAX_SECONDS: u64 = 315_360_000;
/// An app may ask for one at each page load and never revoke any, so the oldest is revoked.
const MAX_PER_WORKSPACE: u32 = 100;

pub struct IssuedToken {
    pub token: String,
    pub id: String,
    /// The ids of the tokens that were revoked to make room.
    pub displaced: Vec<String>,
}

pub async fn issue(workspace: &Workspace, limits: TokenLimits) -> Result<IssuedToken, Error> {
    let _operation = workspace.lifecycle.operation(WakePolicy::AsNeeded).await?;
    let token = format!("{PREFIX}{}", random_token());
    let id = sha256_hex(&token);
    Ok(IssuedToken { displaced: workspace.store().add_token(id.clone(), limits, MAX_PER_WORKSPACE).await?, token, id })
}

/// Gives its workspace, its id and its limits, also if it has expired.
pub async fn find(store: &Store, token: &str) -> Result<Option<(WorkspaceId, String, TokenLimits)>, Error> {
    let id = sha256_hex(token);
    Ok(store.workspace_of_token(&id).await?.map(|(workspace, limits)| (workspace, id, limits)))
}
