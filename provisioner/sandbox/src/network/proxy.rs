//! Answers one sandbox's connections to its proxy. Each request on a connection is decided by itself.

use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::OptionFuture;
use http::header::{PROXY_AUTHENTICATE, PROXY_AUTHORIZATION};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioIo, TokioTimer};
use napbox_base::{Audit, is_same_secret};
use napbox_config::Destination;
use napbox_shared::link::{ByteStream, Channel};
use napbox_shared::task;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{copy_bidirectional_with_sizes, duplex};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::answer::{Answer, Body, BoxError, Denial, error_response, remove_hop_by_hop};
use super::dial::{BUFFER_BYTES, Dialer, Purpose, Route};
use super::tls::Tls;
use super::{Policy, Rules, swap, terminate};
use crate::sandbox::{Awake, Connections, Refusals};

/// The user name with which an MCP server that holds placeholders logs in.
pub const SERVER_USER: &str = "server";
/// Half the gateway's channels, so that scripts can still call tools.
const MAX_CONNECTIONS: usize = 128;
/// Those past the limit are told so. Further ones wait in the kernel, and cost no descriptor.
const MAX_ACCEPTED: usize = 2 * MAX_CONNECTIONS;
/// The wait after a failed accept, usually for descriptors to be freed.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const MAX_HEADER_BYTES: usize = 64 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a closed client's last bytes have to reach their server.
const LINGER: Duration = Duration::from_secs(1);
/// Between two lines of the audit log, so that a flood can neither hide a decision nor quickly fill the disk.
const AUDIT_INTERVAL: Duration = Duration::from_millis(2);

/// What follows an accepted CONNECT.
enum Tunnel {
    Plain(Box<dyn ByteStream>),
    Terminated(Destination),
}

pub struct Proxy {
    pub policy: Arc<dyn Policy>,
    pub tls: Arc<Tls>,
    dialer: Dialer,
    password: Option<String>,
    sandbox: Weak<Awake>,
    refusals: Refusals,
    audit: Audit,
    audit_lock: tokio::sync::Mutex<()>,
    permits: Semaphore,
}

impl Proxy {
    pub fn new(
        awake: &Arc<Awake>,
        policy: Arc<dyn Policy>,
        dialer: Dialer,
        tls: Arc<Tls>,
        password: Option<String>,
        audit: Audit,
    ) -> Arc<Self> {
        let (sandbox, refusals) = (Arc::downgrade(awake), awake.refusals.clone());
        let (audit_lock, permits) = (Default::default(), Semaphore::new(MAX_CONNECTIONS));
        Arc::new(Self { policy, tls, dialer, password, sandbox, refusals, audit, audit_lock, permits })
    }

    /// Serves the link's connections and the listener's. Returns when the link has closed, which ends them all.
    pub async fn serve(self: Arc<Self>, mut connections: Connections, listener: Option<TcpListener>) {
        let mut accepted = JoinSet::new();
        loop {
            let accepting = listener.as_ref().filter(|_| accepted.len() < MAX_ACCEPTED).map(TcpListener::accept);
            tokio::select! {
                channel = connections.recv() => match channel {
                    Some(channel) => drop(task::spawn(self.clone().carry(channel))),
                    None => return,
                },
                Some(outcome) = OptionFuture::from(accepting) => match outcome {
                    Ok((stream, _)) => {
                        stream.set_nodelay(true).ok();
                        accepted.spawn(self.clone().serve_http(Box::new(stream)));
                    }
                    Err(_) => sleep(ACCEPT_PAUSE).await,
                },
                Some(_) = accepted.join_next() => {}
            }
        }
    }

    async fn carry(self: Arc<Self>, channel: Channel) {
        let (near, far) = duplex(BUFFER_BYTES);
        let serving = AbortOnDropHandle::new(task::spawn(self.serve_http(Box::new(near))));
        channel.splice(far).await;
        timeout(LINGER, serving).await.ok();
    }

    async fn serve_http(self: Arc<Self>, client: Box<dyn ByteStream>) {
        let permit = self.permits.try_acquire();
        let tunnel = Mutex::new(None);
        let (proxy, has_permit, slot) = (&*self, permit.is_ok(), &tunnel);
        let answer = move |request| async move { Ok::<_, Infallible>(proxy.answer(request, has_permit, slot).await) };
        http_server().serve_connection(TokioIo::new(client), service_fn(answer)).with_upgrades().await.ok();
        let Some((upgrade, tunnel)) = tunnel.into_inner() else { return };
        let Ok(client) = upgrade.await.map(TokioIo::new) else { return };
        match tunnel {
            Tunnel::Plain(server) => join(Box::new(client), server).await,
            Tunnel::Terminated(to) => terminate::serve(&self, client, &to).await,
        }
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        has_permit: bool,
        tunnel: &Mutex<Option<(OnUpgrade, Tunnel)>>,
    ) -> Answer {
        let login = request.headers().get(PROXY_AUTHORIZATION).and_then(swap::decode_basic).unwrap_or_default();
        let login = String::from_utf8_lossy(&login);
        let (user, password) = login.split_once(':').unwrap_or_default();
        if self.password.as_ref().is_some_and(|own| !is_same_secret(password, own)) {
            let text = "this proxy takes the user and the password in $HTTPS_PROXY";
            let mut answer = error_response(StatusCode::PROXY_AUTHENTICATION_REQUIRED, text);
            answer.headers_mut().insert(PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"napbox\""));
            return answer;
        }
        if !has_permit {
            let text = format!("the sandbox has {MAX_CONNECTIONS} connections open, which is its limit; close some");
            self.refusals.note(&text, None);
            return error_response(StatusCode::SERVICE_UNAVAILABLE, &text);
        }
        let to = match Destination::of_request(request.method(), request.uri()) {
            Ok(to) => to,
            Err(fault) => return error_response(StatusCode::BAD_REQUEST, fault),
        };
        match self.forward(to, request, user == SERVER_USER, tunnel).await {
            Ok(answer) => answer,
            Err(denial) => self.deny(denial).await,
        }
    }

    async fn forward(
        &self,
        to: Destination,
        mut request: Request<Incoming>,
        is_server: bool,
        tunnel: &Mutex<Option<(OnUpgrade, Tunnel)>>,
    ) -> Result<Answer, Denial> {
        let rules = self.policy.rules().await;
        let own_server = self.dialer.own_server(&to, &rules, &self.sandbox).await;
        if request.method() == Method::CONNECT {
            // Only a look inside shows where a server sends its placeholders.
            let is_terminated = is_server || rules.keys_for(&to).any(|key| key.server.is_none());
            let next = match own_server {
                Some(route) => Tunnel::Plain(route.tunnel(&to).await.map_err(|cause| Denial::failed(&to, cause))?),
                None if is_terminated => Tunnel::Terminated(to),
                None => Tunnel::Plain(self.connect(&to, Purpose::Tunnel, &rules).await?),
            };
            *tunnel.lock() = Some((hyper::upgrade::on(&mut request), next));
            return Ok(Response::new(Body::default()));
        }
        let route = match own_server {
            Some(route) => route,
            None => {
                let is_sent = |key: &&super::Key| swap::mentions(request.uri(), request.headers(), &key.placeholder);
                if let Some(key) = rules.keys.iter().find(is_sent) {
                    let label = key.label();
                    self.refusals
                        .note(&format!("{to} got the placeholder of {label}, since a key goes over HTTPS alone"), None);
                }
                self.route(&to, Purpose::Http, &rules).await?
            }
        };
        remove_hop_by_hop(request.headers_mut());
        let mut response = route.forward(&to, request).await.map_err(|cause| Denial::failed(&to, cause))?;
        remove_hop_by_hop(response.headers_mut());
        Ok(response.map(|body| body.map_err(BoxError::from).boxed_unsync()))
    }

    pub async fn connect(
        &self,
        to: &Destination,
        purpose: Purpose,
        rules: &Rules,
    ) -> Result<Box<dyn ByteStream>, Denial> {
        self.route(to, purpose, rules).await?.tunnel(to).await.map_err(|cause| Denial::failed(to, cause))
    }

    /// No path and no header is recorded, since either may hold a secret.
    async fn route(&self, to: &Destination, purpose: Purpose, rules: &Rules) -> Result<Route, Denial> {
        let route = self.dialer.route(to, purpose, rules, &self.sandbox).await;
        let (outcome, reason) = route.as_ref().err().map(Denial::outcome).unzip();
        let details = json!({ "tunnel": purpose != Purpose::Http, "reason": reason });
        self.record("network", &to.to_string(), outcome.unwrap_or("allowed"), details).await;
        route
    }

    /// Asks the operator if that can help, and tells the model, since most programs hide the answer.
    pub async fn deny(&self, denial: Denial) -> Answer {
        let (status, text, is_approved) = match denial {
            Denial::Unapproved(text, access) => {
                let advice = self.policy.ask(access).await;
                (StatusCode::FORBIDDEN, format!("{text}. {}", advice.text), advice.is_approved)
            }
            Denial::Refused(text) => (StatusCode::FORBIDDEN, text, None),
            Denial::Failed(text) => (StatusCode::BAD_GATEWAY, text, None),
        };
        if self.refusals.note(&text, is_approved) {
            tracing::warn!("{text}");
        }
        error_response(status, &text)
    }

    pub async fn record(&self, event: &str, subject: &str, outcome: &str, details: Value) {
        if self.audit.is_on() {
            let _lock = self.audit_lock.lock().await;
            self.audit.record(event, subject, outcome, details);
            sleep(AUDIT_INTERVAL).await;
        }
    }
}

pub fn http_server() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
    builder
}

pub async fn join(mut client: Box<dyn ByteStream>, mut server: Box<dyn ByteStream>) {
    copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER_BYTES, BUFFER_BYTES).await.ok();
}

#[cfg(test)]
mod tests {
    use super::super::dial::Reach;
    use super::*;
    use crate::Sandbox;
    use crate::fake::FakeBackend;

    struct Unasked;

    #[async_trait::async_trait]
    impl Policy for Unasked {
        async fn rules(&self) -> Arc<Rules> {
            std::future::pending().await
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_audit_log_gets_500_decisions_a_second_and_the_others_wait() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let (sandbox, backend) = (Sandbox::default(), Arc::<FakeBackend>::default());
        let awake = sandbox.wake("test", || backend.start()).await.unwrap();
        let (dialer, audit) = (Dialer::new(Reach::Nothing, None), Audit::new(Some(log.path()), &"w".parse().unwrap()));
        let proxy = Proxy::new(&awake, Arc::new(Unasked), dialer, Tls::new(None).into(), None, audit);
        for _ in 0..501 {
            let proxy = proxy.clone();
            tokio::spawn(async move { proxy.record("network", "host:80", "refused", Value::Null).await });
        }
        for (milliseconds, lines) in [(999, 500), (2, 501)] {
            sleep(Duration::from_millis(milliseconds)).await;
            assert_eq!(std::fs::read_to_string(log.path()).unwrap().lines().count(), lines);
        }
    }
}
