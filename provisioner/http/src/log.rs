//! One line for each request.

use std::time::Instant;

use axum::RequestExt;
use axum::extract::{MatchedPath, RawPathParams, Request};
use axum::middleware::Next;
use axum::response::Response;
use napbox_shared::WorkspaceId;
use tracing::Level;

/// Logs the route pattern and not the path, since any parameter but the workspace id could hold a secret.
pub async fn log_request(mut request: Request, next: Next) -> Response {
    if !tracing::enabled!(Level::INFO) {
        return next.run(request).await;
    }
    let parameters = request.extract_parts::<RawPathParams>().await.ok();
    let workspace = parameters.iter().flatten().find(|(name, _)| *name == "id").and_then(|(_, id)| id.parse().ok());
    let route = request.extensions().get::<MatchedPath>().cloned();
    let method = request.method().clone();
    let began = Instant::now();
    // Written on drop, so that a request whose client hangs up has a line too, without a status.
    let mut status = scopeguard::guard(None, |status: Option<u16>| {
        tracing::info!(
            method = method.as_str(),
            route = route.as_ref().map(MatchedPath::as_str),
            workspace = workspace.as_ref().map(WorkspaceId::as_str),
            status,
            ms = began.elapsed().as_millis() as u64,
            "request"
        );
    });
    let response = next.run(request).await;
    *status = Some(response.status().as_u16());
    response
}
