//! MCP's Streamable HTTP transport, in both eras.
//!
//! rmcp judges a request's terms: versions, metadata and the handshake. Sessions and streams are kept here, so
//! that payloads stay raw and a session can outlast its connections.

mod body;
mod events;
mod exchange;
mod session;
mod sessions;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::header::ALLOW;
use http::request::Parts;
use http::{HeaderMap, Method, StatusCode};
use napbox_config::HttpConfig;
use napbox_shared::mcp::front::{Outlet, Session};
use napbox_shared::mcp::headers::{self, SESSION, VERSION};
use napbox_shared::mcp::rpc::{Message, RawObject, RpcError};
use napbox_shared::mcp::{Client, MODERN_VERSION, meta, method};
use napbox_shared::names::WorkspaceId;
use napbox_workspace::Workspace;
use napbox_workspace::mcp::McpServer;
use rmcp::model::ProtocolVersion;
use tokio_util::sync::CancellationToken;

use crate::{Caller, Refusal};
use exchange::{Exchanges, Incoming};
use session::{HttpSession, Visit};
use sessions::Sessions;

/// How long a client that does not read may hold up a server, which it shares with others.
const SLOW_READER_TIMEOUT: Duration = Duration::from_secs(2);

/// A workspace, and a caller who may use it.
pub struct Party {
    pub workspace: Workspace,
    pub caller: Caller,
}

/// Serves any number of workspaces, and keeps nothing for one that has no session.
pub struct Endpoint {
    exchanges: Exchanges,
    sessions: Sessions,
    read_timeout: Duration,
    stopping: CancellationToken,
}

impl Endpoint {
    pub fn new(config: &HttpConfig, stopping: CancellationToken) -> Self {
        Self {
            exchanges: Exchanges::new(stopping.clone()),
            sessions: Sessions::new(config),
            read_timeout: config.read_timeout,
            stopping,
        }
    }

    /// Never returns.
    pub async fn expire_sessions(&self) {
        self.sessions.expire().await;
    }

    /// Ends the workspace's sessions whose caller `is_meant`, with their calls and streams.
    pub fn end_sessions(&self, workspace: &WorkspaceId, is_meant: impl Fn(&Caller) -> bool) {
        self.sessions.end_where(|session| session.workspace == *workspace && is_meant(&session.caller));
    }

    pub async fn answer(&self, party: &Party, request: Request) -> Response {
        let headers = request.headers();
        let has_session = headers.contains_key(SESSION) && !declares_modern(headers);
        match *request.method() {
            Method::POST => self.post(party, request).await.into_response(),
            Method::GET if has_session => (self.visit(party, headers))
                .map(|visit| events::stream(visit.into_messages(self.stopping.clone())))
                .into_response(),
            Method::DELETE if has_session => {
                (self.visit(party, headers)).map(|visit| self.sessions.remove(visit.id())).into_response()
            }
            _ => {
                let why = "send MCP messages with POST (Streamable HTTP); \
                    GET and DELETE need the Mcp-Session-Id that `initialize` gave";
                let allowed = if has_session { "GET, POST, DELETE" } else { "POST" };
                let refusal = Refusal::new(StatusCode::METHOD_NOT_ALLOWED, why);
                ([(ALLOW, allowed)], refusal).into_response()
            }
        }
    }

    async fn post(&self, party: &Party, request: Request) -> Result<Response, Refusal> {
        let (parts, body) = request.into_parts();
        let visit = self.visit(party, &parts.headers);
        let session = visit.as_ref().ok().map(|visit| visit.front().clone());
        let message = body::read(&parts.headers, body, self.read_timeout, session).await?;
        let Message::Request { id, method, params } = message else {
            // The modern era gives no meaning to anything but a request.
            if !(declares_modern(&parts.headers) && matches!(message, Message::Notification { .. })) {
                visit?.take_in(message);
            }
            return Ok(StatusCode::ACCEPTED.into_response());
        };
        let stands_alone = stands_alone(&parts, &method, &params);
        let incoming = Incoming { parts, id: id.clone(), method, params };
        let answer = if incoming.method == method::INITIALIZE {
            self.initialize(party, incoming).await
        } else if stands_alone {
            self.answer_alone(&party.workspace, incoming).await
        } else {
            async { Ok(self.exchanges.within(visit?, incoming).into_response().await) }.await
        };
        answer.map_err(|refusal| refusal.of(Some(id)))
    }

    async fn initialize(&self, party: &Party, incoming: Incoming) -> Result<Response, Refusal> {
        // A request that is modern throughout, rather than a handshake that proposes a modern revision.
        if declares_modern(&incoming.parts.headers) && incoming.params.meta().raw(meta::VERSION).is_some() {
            let error = RpcError::method_not_found(method::INITIALIZE);
            return Err(Refusal::with_error(StatusCode::NOT_FOUND, error));
        }
        let session = HttpSession::new(party);
        let exchange = self.exchanges.within(session.visit(), incoming);
        Ok(match exchange.into_whole_response().await {
            Ok(response) => ([(SESSION, self.sessions.insert(session)?)], response).into_response(),
            Err(response) => response,
        })
    }

    async fn answer_alone(&self, workspace: &Workspace, incoming: Incoming) -> Result<Response, Refusal> {
        if declares_modern(&incoming.parts.headers) {
            check_mirrored_headers(workspace, &incoming)
                .await
                .map_err(|error| Refusal::with_error(StatusCode::BAD_REQUEST, error))?;
        }
        let session = Session::new(Arc::new(McpServer::new(workspace)), Outlet::new(None).0);
        Ok(self.exchanges.alone(session, incoming).into_response().await)
    }

    fn visit(&self, party: &Party, headers: &HeaderMap) -> Result<Visit, Refusal> {
        let bad_request = |why: String| Err(Refusal::new(StatusCode::BAD_REQUEST, why));
        let known = ProtocolVersion::KNOWN_VERSIONS.iter().map(ProtocolVersion::as_str);
        if let Some(version) = headers.get(VERSION)
            && !known.clone().any(|known| version == known)
        {
            let known = known.collect::<Vec<_>>().join(", ");
            return bad_request(format!("MCP-Protocol-Version {version:?} is not one of {known}"));
        }
        let Some(id) = headers.get(SESSION) else {
            return bad_request(format!(
                "the request has no Mcp-Session-Id; get one with `initialize`, or speak {MODERN_VERSION}"
            ));
        };
        self.sessions.visit(id.to_str().unwrap_or_default(), party).ok_or_else(|| {
            let why = "this session has ended; start another with `initialize`, which finds the workspace as it was";
            Refusal::new(StatusCode::NOT_FOUND, why)
        })
    }
}

fn declares_modern(headers: &HeaderMap) -> bool {
    // Revisions are dates, so they sort as text.
    headers.get(VERSION).is_some_and(|version| *version >= *MODERN_VERSION)
}

/// Whether a request is meant to need no session. One that gets this wrong hears why from rmcp.
fn stands_alone(parts: &Parts, method: &str, params: &RawObject) -> bool {
    declares_modern(&parts.headers)
        || method == method::DISCOVER
        || (!parts.headers.contains_key(SESSION) && params.meta().raw(meta::VERSION).is_some())
}

/// rmcp cannot do this, since it sees only a stand-in.
async fn check_mirrored_headers(workspace: &Workspace, incoming: &Incoming) -> Result<(), RpcError> {
    let Incoming { parts, method, params, .. } = incoming;
    let mut route = None;
    if let Some(tool) = params.get::<String>("name").filter(|_| method == method::CALL_TOOL) {
        let client = Client::new(MODERN_VERSION, params.meta().get(meta::CAPABILITIES).unwrap_or_default());
        workspace.servers().refresh().await;
        route = workspace.servers().router.tool_names(&client).await.get(&tool).cloned();
    }
    let schema = route.as_ref().and_then(|route| route.item().entry.raw("inputSchema"));
    headers::check(&parts.headers, method, params, schema)
}
