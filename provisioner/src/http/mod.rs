//! The HTTP edge.
//!
//! A request passes [`connections`] (how many, how slow), [`sites`] (from where) and [`token`] (from whom) before it
//! reaches a route. No workspace is tied to a connection or a session.

mod address;
mod connections;
mod mcp;
mod refusal;
mod sites;
mod token;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::middleware::from_fn_with_state;
use axum::routing::any;
use http::StatusCode;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub use address::Address;
pub use token::Access;

use crate::Workspace;
use refusal::Refusal;
use sites::Sites;

/// A socket that is listening, and who may use it.
pub struct Server {
    listener: TcpListener,
    address: Address,
    bound: SocketAddr,
    access: Access,
}

impl Server {
    pub async fn bind(address: Address, access: Access) -> anyhow::Result<Self> {
        let listener = address.listen().await?;
        Ok(Self { bound: listener.local_addr()?, listener, address, access })
    }

    /// Tells the operator where to connect. This is no log message, so `NAPBOX_LOG` cannot hide it.
    pub fn announce(&self, mut output: impl io::Write) -> io::Result<()> {
        let mut text = format!("napbox: listening on http://{}/mcp\n", self.bound);
        if let Some(token) = self.access.generated_token() {
            text += &format!("napbox: token: {token}\n");
        }
        // One write, so that a script which has seen the address has the token too.
        output.write_all(text.as_bytes())
    }

    /// Serves `workspace` until `stopping`, and from then on only the requests that have begun.
    pub async fn serve(self, workspace: Workspace, stopping: CancellationToken) {
        let config = workspace.provisioner().config().http.clone();
        let endpoint = Arc::new(mcp::Endpoint::new(&config, stopping.clone()));
        let expiry = endpoint.clone();
        let mcp = any(async move |request: Request| endpoint.answer(&workspace, request).await);
        let sites = Sites::new(&config, &self.address, self.bound);
        let routes = Router::new()
            .route("/mcp", mcp.clone())
            .route("/mcp/", mcp)
            .route_layer(from_fn_with_state(Arc::new(self.access), token::require))
            .fallback(async || Refusal::new(StatusCode::NOT_FOUND, "no such path; MCP is at /mcp"))
            .layer(from_fn_with_state(Arc::new(sites), sites::check));
        tokio::select! {
            () = connections::serve(self.listener, routes, &config, stopping) => {}
            () = expiry.expire_sessions() => {}
        }
    }
}
