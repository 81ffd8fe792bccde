//! What every route shares, and which path leads where.

use std::sync::Arc;

use axum::extract::{RawPathParams, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{RequestExt, Router};
use http::{HeaderMap, StatusCode, Uri};
use napbox_shared::names::WorkspaceId;

use super::{Access, Caller, Failure, Refusal, mcp, pages, rest};
use crate::Provisioner;

pub struct App {
    pub provisioner: Provisioner,
    pub access: Access,
    pub mcp: mcp::Endpoint,
}

/// Which routes a server has. Each scope includes those before it.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Screens,
    /// With the REST API.
    Dashboard,
    Everything,
}

impl App {
    pub fn router(self: &Arc<Self>, scope: Scope) -> Router {
        let mut routes = rest::router(scope).merge(pages::screens());
        if scope != Scope::Screens {
            routes = routes.merge(pages::dashboard());
        }
        if scope != Scope::Everything {
            return routes.with_state(self.clone());
        }
        let paths = ["/mcp", "/mcp/", "/workspaces/{id}/mcp", "/workspaces/{id}/mcp/"];
        let routes = paths.into_iter().fold(routes, |routes, path| routes.route(path, any(serve_mcp)));
        routes.fallback(no_such_path).with_state(self.clone())
    }

    pub async fn identify(&self, headers: &HeaderMap) -> Result<Caller, Failure> {
        Caller::identify(headers, &self.access, &self.provisioner).await
    }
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

async fn serve_mcp(State(app): State<Arc<App>>, mut request: Request) -> Response {
    let admitted = async {
        let caller = app.identify(request.headers()).await?;
        let id = Parameters::of(&mut request).await?.workspace(&app, &caller)?;
        Ok::<_, Failure>(mcp::Party { workspace: app.provisioner.workspace(id), caller })
    };
    match admitted.await {
        Ok(party) => app.mcp.answer(&party, request).await,
        Err(failure) => failure.into_mcp_response(),
    }
}

async fn no_such_path(uri: Uri) -> Response {
    match uri.path().starts_with("/v1") {
        true => Failure::new(StatusCode::NOT_FOUND, "no such path; /openapi.json lists them").into_response(),
        false => Refusal::new(StatusCode::NOT_FOUND, "no such path; MCP is at /mcp").into_response(),
    }
}
