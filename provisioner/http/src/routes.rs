//! Builds the router.

use std::pin::pin;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use http::{Method, StatusCode, Uri};

use crate::admission::Load;
use crate::{App, Caller, Failure, Parameters, Refusal, Routes, Scope, lapse, mcp, rest};

pub fn all(app: &Arc<App>, scope: Scope, extra: Routes) -> Router {
    let routes = if scope == Scope::Screens { extra } else { rest::router(rest::table::routes()).merge(extra) };
    if scope != Scope::Everything {
        return routes.fallback(async || Failure::new(StatusCode::NOT_FOUND, "no such path")).with_state(app.clone());
    }
    let paths = ["/mcp", "/mcp/", "/workspaces/{id}/mcp", "/workspaces/{id}/mcp/"];
    let routes = paths.into_iter().fold(routes, |routes, path| routes.route(path, any(serve_mcp)));
    routes.fallback(no_such_path).with_state(app.clone())
}

async fn serve_mcp(State(app): State<Arc<App>>, mut request: Request) -> Response {
    let answering = async {
        let caller = Caller::identify(request.headers(), &app.access, &app.provisioner).await?;
        let id = Parameters::of(&mut request).await?.workspace(&app, &caller)?;
        // Even a list of tools can start a server, and nobody knows what a server's tool changes.
        if caller.only_reads() {
            let why = "a token with the scope `read` cannot use MCP; that takes the scope `agent`";
            return Err(Failure::new(StatusCode::FORBIDDEN, why));
        }
        let workspace = app.provisioner.workspace(id);
        workspace.lifecycle.refuse_to_create().await?;
        let tenant = caller.tenant(&workspace).await;
        let ticket = match *request.method() {
            // Ending a session is how a client gives back what its calls hold.
            Method::DELETE => Ok(app.admission.exempt()),
            _ => app.admission.admit(&tenant, Load::Messages, request.extensions()).await,
        };
        let authorized = match ticket {
            Ok(ticket) => mcp::Authorized { workspace, caller, tenant, ticket },
            Err(refusal) => {
                let (parts, body) = request.into_parts();
                crate::body::discard(&parts.headers, body, app.provisioner.config().http.read_timeout);
                return Err(refusal.into());
            }
        };
        let answering = async { Ok(authorized.ticket.run(pin!(app.mcp.answer(&authorized, request))).await) };
        let response = lapse::guard(&authorized.caller, &app.provisioner, answering).await?;
        authorized.ticket.deliver(response).await
    };
    answering.await.unwrap_or_else(Failure::into_mcp_response)
}

async fn no_such_path(uri: Uri) -> Response {
    match uri.path().starts_with("/v1") {
        true => Failure::new(StatusCode::NOT_FOUND, "no such path; /openapi.json lists them").into_response(),
        false => Refusal::new(StatusCode::NOT_FOUND, "no such path; MCP is at /mcp").into_response(),
    }
}
