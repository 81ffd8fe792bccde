//! One request, from rmcp's verdict on its stand-in to the last byte of the response.

use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use http::header::{ACCEPT, CONTENT_TYPE, HOST, ORIGIN};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, StatusCode};
use http_body_util::BodyExt;
use napbox_shared::mcp::front::{Lifecycle, Outlet, Precedents, Ruling, STAND_IN_METHOD, Session, StandIn};
use napbox_shared::mcp::headers;
use napbox_shared::mcp::rpc::{Id, Message, RawObject, RpcError};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::session::Visit;
use super::{SLOW_READER_TIMEOUT, events};
use crate::refusal::json_response;

/// A JSON-RPC request and the HTTP request that brought it.
pub struct Incoming {
    pub parts: Parts,
    pub id: Id,
    pub method: String,
    pub params: RawObject,
}

/// Starts exchanges.
pub struct Exchanges {
    rmcp: Arc<StreamableHttpService<Lifecycle, NeverSessionManager>>,
    precedents: Precedents,
    stopping: CancellationToken,
}

impl Exchanges {
    pub fn new(stopping: CancellationToken) -> Self {
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            // `Host` and `Origin` are checked in front of every route.
            .disable_allowed_hosts();
        let rmcp = StreamableHttpService::new(|| Ok(Lifecycle), Arc::default(), config);
        Self { rmcp: Arc::new(rmcp), precedents: Precedents::default(), stopping }
    }

    /// A modern request, which is cancelled if its client hangs up.
    pub fn alone(&self, session: Arc<Session>, incoming: Incoming) -> Exchange {
        let cancel = CancellationToken::new();
        let (messages, work) = self.work(session, incoming);
        let tie = Tie::Connection(cancel.clone().drop_guard());
        Exchange::new(messages, tokio::spawn(cancel.run_until_cancelled_owned(work)), tie)
    }

    /// A request of a session, which runs on if its client hangs up.
    pub fn within(&self, visit: Visit, incoming: Incoming) -> Exchange {
        let id = incoming.id.clone();
        let (messages, work) = self.work(visit.front().clone(), incoming);
        Exchange::new(messages, tokio::spawn(visit.run(&id, work)), Tie::Session { _visit: visit })
    }

    /// What the handler says, and the future that runs it and gives any answer of rmcp's. Dropping that cancels it.
    fn work(&self, session: Arc<Session>, incoming: Incoming) -> (mpsc::Receiver<Box<Message>>, Work) {
        let Incoming { parts, id, method, params } = incoming;
        let (outlet, messages) = Outlet::new(Some(SLOW_READER_TIMEOUT));
        let request = session.request(id.clone(), method, params, outlet);
        let mut handling: Work = match self.precedents.rule_on(request, terms_of(&parts.headers)) {
            Ruling::Accepted(request) => request.answer().map(|()| None).boxed(),
            Ruling::Referred(referred) => {
                let rmcp = self.rmcp.clone();
                let request = stand_in(parts, referred);
                async move { Some(Reply::from_rmcp(id, rmcp.handle(request).await.map(Body::new)).await) }.boxed()
            }
        };
        let stopping = self.stopping.clone();
        let work = async move {
            if let Some(reply) = stopping.run_until_cancelled(&mut handling).await {
                return reply;
            }
            // No answer to a question can arrive now, and a subscription would never end by itself.
            session.end();
            handling.await
        };
        (messages, work.boxed())
    }
}

type Work = BoxFuture<'static, Option<Reply>>;

/// Of the other headers rmcp only notices whether they are there, or there twice.
fn terms_of(headers: &HeaderMap) -> Vec<u8> {
    let mut terms = Vec::with_capacity(512);
    for (name, value) in headers {
        let is_read = [ACCEPT, CONTENT_TYPE, HOST, ORIGIN].contains(name) || name == headers::VERSION;
        for part in [name.as_ref(), if is_read { value.as_bytes() } else { &[] }] {
            terms.extend_from_slice(part);
            terms.push(b'\n');
        }
    }
    terms
}

fn stand_in(mut parts: Parts, StandIn { message, arrival }: StandIn) -> Request<Body> {
    if message["method"] == STAND_IN_METHOD {
        let method = HeaderValue::from_static(STAND_IN_METHOD);
        parts.headers.insert(headers::METHOD, method);
    }
    // rmcp wants both types spelled out, which curl's default does not do.
    let accepted = parts.headers.get(ACCEPT).and_then(|accepted| accepted.to_str().ok());
    if accepted.is_none_or(|accepted| accepted.contains("*/*")) {
        let both = HeaderValue::from_static("application/json, text/event-stream");
        parts.headers.insert(ACCEPT, both);
    }
    parts.extensions.insert(arrival);
    Request::from_parts(parts, message.to_string().into())
}

/// A message for the client, and the status that it has if it is the whole response.
struct Reply {
    status: StatusCode,
    message: Message,
}

impl Reply {
    /// rmcp refuses some requests in plain text, and knows a request only by the id of its stand-in.
    async fn from_rmcp(id: Id, response: Response) -> Self {
        let status = response.status();
        let body = response.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        let text = String::from_utf8_lossy(&body);
        let outcome = match Message::parse(&text) {
            Ok(Message::Response { outcome, .. }) => outcome,
            _ => Err(RpcError::new(RpcError::INVALID_REQUEST, text)),
        };
        Self { status, message: Message::Response { id, outcome } }
    }

    fn is_response(&self) -> bool {
        matches!(self.message, Message::Response { .. })
    }
}

/// A request that is being answered.
pub struct Exchange {
    messages: mpsc::Receiver<Box<Message>>,
    /// Gives `None` if the request was cancelled.
    work: Option<JoinHandle<Option<Option<Reply>>>>,
    rmcp_reply: Option<Reply>,
    /// Until the response.
    tie: Option<Tie>,
}

enum Tie {
    Connection(DropGuard),
    Session { _visit: Visit },
}

impl Exchange {
    fn new(messages: mpsc::Receiver<Box<Message>>, work: JoinHandle<Option<Option<Reply>>>, tie: Tie) -> Self {
        Self { messages, work: Some(work), rmcp_reply: None, tie: Some(tie) }
    }

    /// Plain JSON if the response comes first and soon, and otherwise a stream of events.
    pub async fn into_response(mut self) -> Response {
        let first = match timeout(events::KEEP_ALIVE, self.next()).await.ok().flatten() {
            Some(reply) if reply.is_response() => {
                return json_response(reply.status, &reply.message);
            }
            first => first.map(|reply| reply.message),
        };
        let rest = stream::unfold(self, |mut exchange| async { Some((exchange.next().await?.message, exchange)) });
        events::stream(stream::iter(first).chain(rest))
    }

    /// For a request that nothing precedes the response to: `Ok` if that is a result.
    pub async fn into_whole_response(mut self) -> Result<Response, Response> {
        let Some(Reply { status, message }) = self.next().await else {
            return Err(events::stream(stream::empty()));
        };
        let response = json_response(status, &message);
        match message {
            Message::Response { outcome: Ok(_), .. } => Ok(response),
            _ => Err(response),
        }
    }

    /// Ends after the response, or without one if the request is cancelled. Cancel-safe.
    async fn next(&mut self) -> Option<Reply> {
        let is_modern = matches!(self.tie.as_ref()?, Tie::Connection(_));
        // The handler has said everything before rmcp answers, so rmcp's answer counts only where it said nothing.
        let reply = match self.next_of_handler().await {
            Some(message) if is_modern => Reply { status: modern_status(&message), message },
            Some(message) => Reply { status: StatusCode::OK, message },
            None => self.rmcp_reply.take()?,
        };
        if reply.is_response()
            && let Some(Tie::Connection(cancel_on_drop)) = self.tie.take()
        {
            cancel_on_drop.disarm();
        }
        Some(reply)
    }

    async fn next_of_handler(&mut self) -> Option<Message> {
        if let Some(work) = &mut self.work {
            tokio::select! {
                biased;
                Some(message) = self.messages.recv() => return Some(*message),
                reply = work => (self.work, self.rmcp_reply) = (None, reply.ok().flatten().flatten()),
            }
        }
        self.messages.try_recv().ok().map(|message| *message)
    }
}

fn modern_status(message: &Message) -> StatusCode {
    let Message::Response { outcome: Err(error), .. } = message else { return StatusCode::OK };
    match error.code {
        // A header that does not match, a capability that is missing, a version that is not supported.
        -32022..=-32020 => StatusCode::BAD_REQUEST,
        RpcError::METHOD_NOT_FOUND => StatusCode::NOT_FOUND,
        _ => StatusCode::OK,
    }
}
