//! One line for each request.

use std::time::Instant;

use axum::RequestExt;
use axum::extract::{MatchedPath, RawPathParams, Request};
use axum::middleware::Next;
use axum::response::Response;
use napbox_shared::names::WorkspaceId;
use tracing::Level;

/// Logs the route pattern and not the path, since any parameter but the workspace id could hold a secret.
pub async fn log_request(mut request: Request, next: Next) -> Response {
    if !tracing::enabled!(Level::INFO) {
        return next.run(request).await;
    }
    let parameters = request.extract_parts::<RawPathParams>().await.ok();
    let workspace = parameters.iter().flatten().find(|(name, _)| *name == "id").and_then(|(_, id)| id.parse().ok());
    let route = request.extensions().get().cloned();
    let mut line = Line { method: request.method().clone(), route, workspace, status: None, began: Instant::now() };
    let response = next.run(request).await;
    line.status = Some(response.status().as_u16());
    response
}

/// Written when it is dropped, so that a request whose client hangs up has one too, without a status.
struct Line {
    method: http::Method,
    route: Option<MatchedPath>,
    workspace: Option<WorkspaceId>,
    status: Option<u16>,
    began: Instant,
}

impl Drop for Line {
    fn drop(&mut self) {
        tracing::info!(
            method = self.method.as_str(),
            route = self.route.as_ref().map(MatchedPath::as_str),
            workspace = self.workspace.as_ref().map(WorkspaceId::as_str),
            status = self.status,
            ms = self.began.elapsed().as_millis() as u64,
            "request"
        );
    }
}
