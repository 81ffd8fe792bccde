//! One MCP request, from its validation by rmcp to the last byte of the response.

use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use http::header::{ACCEPT, CONTENT_TYPE, HOST, ORIGIN};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, StatusCode};
use http_body_util::BodyExt;
use napbox_shared::mcp::front::{Lifecycle, Lookup, Outlet, STAND_IN_METHOD, Session, StandIn, ValidationCache};
use napbox_shared::mcp::{Id, Message, RawObject, RpcError, headers};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::session::SessionGuard;
use super::{SLOW_READER_TIMEOUT, events};
use crate::refusal::json_response;

/// A JSON-RPC request and the HTTP request that brought it.
pub struct Incoming {
    pub parts: Parts,
    pub id: Id,
    pub method: String,
    pub params: RawObject,
}

pub struct Exchanges {
    rmcp: Arc<StreamableHttpService<Lifecycle, NeverSessionManager>>,
    validation_cache: ValidationCache,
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
        Self { rmcp: Arc::new(rmcp), validation_cache: ValidationCache::default(), stopping }
    }

    /// Starts a stateless request, which is cancelled if its client disconnects.
    pub fn start_stateless(&self, session: Arc<Session>, incoming: Incoming) -> Exchange {
        let cancel = CancellationToken::new();
        let (messages, work) = self.work(session, incoming);
        let lifetime = Lifetime::Connection(cancel.clone().drop_guard());
        Exchange::new(messages, tokio::spawn(cancel.run_until_cancelled_owned(work)), lifetime)
    }

    /// Starts a request in a session. The request keeps running if the client disconnects.
    pub fn start_in_session(&self, guard: SessionGuard, incoming: Incoming) -> Exchange {
        let id = incoming.id.clone();
        let (messages, work) = self.work(guard.front().clone(), incoming);
        Exchange::new(messages, tokio::spawn(guard.run(&id, work)), Lifetime::Session { _guard: guard })
    }

    /// Returns the handler's messages, and a future that runs it and yields rmcp's reply, if any. Drop it to cancel.
    fn work(&self, session: Arc<Session>, incoming: Incoming) -> (mpsc::Receiver<Box<Message>>, Work) {
        let Incoming { parts, id, method, params } = incoming;
        let (outlet, messages) = Outlet::new(Some(SLOW_READER_TIMEOUT));
        let request = session.request(id.clone(), method, params, outlet);
        let mut handling: Work = match self.validation_cache.look_up(request, cache_key(&parts.headers)) {
            Lookup::Accepted(request) => request.answer().map(|()| None).boxed(),
            Lookup::Referred(referred) => {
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
            // The client can no longer answer server requests, and a subscription would never end by itself.
            session.end();
            handling.await
        };
        (messages, work.boxed())
    }
}

/// Gives `None` if the request was cancelled.
type Task = JoinHandle<Option<Option<Reply>>>;
type Work = BoxFuture<'static, Option<Reply>>;

/// The cache key for rmcp's validation. For most headers rmcp checks only presence and repeats, not the value.
fn cache_key(headers: &HeaderMap) -> Vec<u8> {
    let mut key = Vec::with_capacity(512);
    for (name, value) in headers {
        let is_read = [ACCEPT, CONTENT_TYPE, HOST, ORIGIN].contains(name) || name == headers::VERSION;
        for part in [name.as_ref(), if is_read { value.as_bytes() } else { &[] }] {
            key.extend_from_slice(part);
            key.push(b'\n');
        }
    }
    key
}

fn stand_in(mut parts: Parts, StandIn { message, arrival }: StandIn) -> Request<Body> {
    if message["method"] == STAND_IN_METHOD {
        parts.headers.insert(headers::METHOD, HeaderValue::from_static(STAND_IN_METHOD));
    }
    // rmcp wants both types spelled out, which curl's default does not do.
    let accepted = parts.headers.get(ACCEPT).and_then(|accepted| accepted.to_str().ok());
    if accepted.is_none_or(|accepted| accepted.contains("*/*")) {
        parts.headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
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
    /// rmcp refuses some requests in plain text, and replies with the placeholder request's id instead of the real one.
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

pub struct Exchange {
    messages: mpsc::Receiver<Box<Message>>,
    work: Option<Task>,
    rmcp_reply: Option<Reply>,
    /// `None` once the response has been produced.
    lifetime: Option<Lifetime>,
}

enum Lifetime {
    Connection(DropGuard),
    Session { _guard: SessionGuard },
}

impl Exchange {
    fn new(messages: mpsc::Receiver<Box<Message>>, work: Task, lifetime: Lifetime) -> Self {
        Self { messages, work: Some(work), rmcp_reply: None, lifetime: Some(lifetime) }
    }

    /// Plain JSON if the response comes first and soon, and otherwise a stream of events.
    pub async fn into_response(mut self) -> Response {
        let first = match timeout(events::KEEP_ALIVE, self.next()).await.ok().flatten() {
            Some(reply) if reply.is_response() => return json_response(reply.status, &reply.message),
            first => first.map(|reply| reply.message),
        };
        let rest = stream::unfold(self, |mut exchange| async { Some((exchange.next().await?.message, exchange)) });
        events::stream(stream::iter(first).chain(rest))
    }

    /// For a request whose first message is its response. `Ok` if that is a result, and `Err` otherwise.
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
        let is_modern = matches!(self.lifetime.as_ref()?, Lifetime::Connection(_));
        // The handler finishes before rmcp replies, so rmcp's reply is used only if the handler sent no response.
        let reply = match self.next_from_handler().await {
            Some(message) if is_modern => Reply { status: modern_status(&message), message },
            Some(message) => Reply { status: StatusCode::OK, message },
            None => self.rmcp_reply.take()?,
        };
        if reply.is_response()
            && let Some(Lifetime::Connection(cancel_on_drop)) = self.lifetime.take()
        {
            cancel_on_drop.disarm();
        }
        Some(reply)
    }

    async fn next_from_handler(&mut self) -> Option<Message> {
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
