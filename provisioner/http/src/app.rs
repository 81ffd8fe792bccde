//! What every route shares.

use std::sync::Arc;

use axum::extract::{RawPathParams, Request};
use axum::{RequestExt, Router};
use napbox_shared::WorkspaceId;
use napbox_workspace::Provisioner;
use tokio_util::sync::CancellationToken;

use crate::{Access, Admission, Caller, Failure, FindPeer, Links, mcp};

pub struct App {
    pub provisioner: Provisioner,
    pub access: Access,
    pub(crate) scope: Scope,
    pub(crate) find_peer: Option<FindPeer>,
    pub(crate) admission: Arc<Admission>,
    pub links: Links,
    pub mcp: mcp::Endpoint,
    pub(crate) stopping: CancellationToken,
}

pub type Routes = Router<Arc<App>>;

/// Which routes a server has. Each scope includes those before it.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Screens,
    /// With the REST API.
    Dashboard,
    Everything,
}

/// The values of the `{names}` in a route's path.
pub struct Parameters(RawPathParams);

impl Parameters {
    pub async fn of(request: &mut Request) -> Result<Self, Failure> {
        let parameters = request.extract_parts().await.map(Self);
        parameters
            .map_err(|_| Failure::invalid("the path is not UTF-8 once its escapes are undone; encode it as UTF-8"))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find_map(|(known, value)| (known == name).then_some(value))
    }

    /// The workspace that the path names, or else the server's default, if `caller` may use it.
    pub fn workspace(&self, app: &App, caller: &Caller) -> Result<WorkspaceId, Failure> {
        let named = self.get("id").map(str::parse).transpose().map_err(Failure::invalid)?;
        let id = named.unwrap_or_else(|| app.provisioner.config().workspace.id.clone());
        caller.may_use(&id).map(|()| id)
    }
}
