//! Answers one sandbox's connections to its proxy. Each request on a connection is decided by itself.

use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioIo, TokioTimer};
use napbox_base::Audit;
use napbox_config::{AllowList, Destination};
use napbox_shared::link::{ByteStream, Channel, Reply};
use napbox_shared::protocol;
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{DuplexStream, copy_bidirectional, duplex};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::dial::{Denial, Dialer, Route, failed};
use crate::sandbox::{Awake, Connections, Refusals};

/// Half the gateway's channels, so that scripts can still call tools.
const MAX_CONNECTIONS: usize = 128;
const OWN_SERVER_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_HEADER_BYTES: usize = 64 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a closed client's last bytes have to reach their server.
const LINGER: Duration = Duration::from_secs(1);
/// Between two lines of the audit log, so that a flood can neither hide a decision nor quickly fill the disk.
const AUDIT_INTERVAL: Duration = Duration::from_millis(2);
const HOP_BY_HOP: [&str; 7] =
    ["connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "upgrade"];

type Answer = Response<Either<Incoming, Full<Bytes>>>;
/// The client's end, once hyper has upgraded it, and the server's.
type Tunnel = (OnUpgrade, Box<dyn ByteStream>);

pub struct Proxy {
    dialer: Dialer,
    sandbox: Weak<Awake>,
    refusals: Refusals,
    audit: Audit,
    audit_lock: tokio::sync::Mutex<()>,
    permits: Semaphore,
}

impl Proxy {
    pub fn new(allowed: AllowList, awake: &Arc<Awake>, audit: Audit) -> Arc<Self> {
        let (sandbox, refusals) = (Arc::downgrade(awake), awake.refusals.clone());
        let dialer = Dialer::new(allowed);
        let permits = Semaphore::new(MAX_CONNECTIONS);
        Arc::new(Self { dialer, sandbox, refusals, audit, audit_lock: Default::default(), permits })
    }

    /// Returns when the link has closed, which ends every connection.
    pub async fn serve(self: Arc<Self>, mut connections: Connections) {
        while let Some(channel) = connections.recv().await {
            tokio::spawn(self.clone().carry(channel));
        }
    }

    async fn carry(self: Arc<Self>, channel: Channel) {
        let permit = self.permits.try_acquire();
        let (near, far) = duplex(MAX_HEADER_BYTES);
        let serving = AbortOnDropHandle::new(tokio::spawn(self.clone().serve_http(near, permit.is_ok())));
        channel.splice(far).await;
        timeout(LINGER, serving).await.ok();
    }

    async fn serve_http(self: Arc<Self>, client: DuplexStream, has_permit: bool) {
        let tunnel = Mutex::new(None);
        let proxy = &*self;
        let slot = &tunnel;
        let service =
            service_fn(
                move |request| async move { Ok::<_, Infallible>(proxy.answer(request, has_permit, slot).await) },
            );
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
        builder.serve_connection(TokioIo::new(client), service).with_upgrades().await.ok();
        if let Some((upgrade, mut server)) = tunnel.into_inner()
            && let Ok(client) = upgrade.await
        {
            copy_bidirectional(&mut TokioIo::new(client), &mut server).await.ok();
        }
    }

    async fn answer(&self, request: Request<Incoming>, has_permit: bool, tunnel: &Mutex<Option<Tunnel>>) -> Answer {
        if !has_permit {
            let text = format!("the sandbox has {MAX_CONNECTIONS} connections open, which is its limit; close some");
            self.refusals.note(&text);
            return error_response(StatusCode::SERVICE_UNAVAILABLE, &text);
        }
        let to = match Destination::of_request(request.method(), request.uri()) {
            Ok(to) => to,
            Err(fault) => return error_response(StatusCode::BAD_REQUEST, fault),
        };
        self.forward(&to, request, tunnel).await.unwrap_or_else(|denial| {
            let (status, text) = match denial {
                Denial::Refused(text) => (StatusCode::FORBIDDEN, text),
                Denial::Failed(text) => (StatusCode::BAD_GATEWAY, text),
            };
            if self.refusals.note(&text) {
                tracing::warn!("{text}");
            }
            error_response(status, &text)
        })
    }

    async fn forward(
        &self,
        to: &Destination,
        mut request: Request<Incoming>,
        tunnel: &Mutex<Option<Tunnel>>,
    ) -> Result<Answer, Denial> {
        let is_tunnel = request.method() == Method::CONNECT;
        let route = match self.connect_to_own_server(to).await {
            Some(stream) => Ok(Route::Back(stream)),
            None => {
                let route = self.dialer.route(to, is_tunnel).await;
                self.record(to, is_tunnel, route.as_ref().err()).await;
                route
            }
        };
        if is_tunnel {
            let server = route?.tunnel(to).await.map_err(|cause| failed(to, cause))?;
            *tunnel.lock() = Some((hyper::upgrade::on(&mut request), server));
            return Ok(Response::new(Either::Right(Full::default())));
        }
        remove_hop_by_hop(request.headers_mut());
        let mut response = route?.forward(to, request).await.map_err(|cause| failed(to, cause))?;
        remove_hop_by_hop(response.headers_mut());
        Ok(response.map(Either::Left))
    }

    /// `no_proxy` cannot except one port, so with a port of the host's loopback allowed, all the others come here too.
    async fn connect_to_own_server(&self, to: &Destination) -> Option<DuplexStream> {
        let sandbox = self.sandbox.upgrade().filter(|_| self.dialer.is_own_loopback(to))?;
        let mut channel = sandbox.open(&protocol::Request::Connect(to.port)).await.ok()?;
        timeout(OWN_SERVER_TIMEOUT, channel.receive::<Reply<()>>()).await.ok()?.ok()?.ok()?;
        let (near, far) = duplex(MAX_HEADER_BYTES);
        tokio::spawn(channel.splice(far));
        Some(near)
    }

    /// No path and no header is recorded, since either may hold a secret.
    async fn record(&self, to: &Destination, is_tunnel: bool, denial: Option<&Denial>) {
        if !self.audit.is_on() {
            return;
        }
        let (outcome, reason) = match denial {
            None => ("allowed", None),
            Some(Denial::Refused(reason)) => ("refused", Some(reason)),
            Some(Denial::Failed(reason)) => ("failed", Some(reason)),
        };
        let _lock = self.audit_lock.lock().await;
        self.audit.record("network", &to.to_string(), outcome, json!({ "tunnel": is_tunnel, "reason": reason }));
        sleep(AUDIT_INTERVAL).await;
    }
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    HOP_BY_HOP.iter().for_each(|name| drop(headers.remove(*name)));
}

/// The text is in the status line too, which is all that most programs show of a refused tunnel.
fn error_response(status: StatusCode, text: &str) -> Answer {
    let mut answer = Response::new(Either::Right(Full::from(format!("napbox: {text}\n"))));
    *answer.status_mut() = status;
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    answer.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    if let Ok(reason) = ReasonPhrase::try_from(text.as_bytes()) {
        answer.extensions_mut().insert(reason);
    }
    answer
}
