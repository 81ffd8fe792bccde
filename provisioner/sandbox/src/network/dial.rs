//! Decides on a destination and connects to it, directly or through the operator's own proxy.

use std::error::Error;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::Empty;
use hyper::body::{Body, Incoming};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use napbox_config::destination::Host;
use napbox_config::{AllowList, Destination};
use napbox_shared::link::ByteStream;
use tokio::io::DuplexStream;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

/// A lookup cannot be cancelled, and holds one of the threads that all workspaces share.
const MAX_LOOKUPS: usize = 8;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(15);
/// For each address.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TUNNEL_TIMEOUT: Duration = Duration::from_secs(60);

type BoxError = Box<dyn Error + Send + Sync>;

/// Why there is no connection, as a message for the model.
pub enum Denial {
    Refused(String),
    Failed(String),
}

pub struct Dialer {
    allowed: AllowList,
    /// `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY` of this process.
    operators_proxy: Matcher,
    lookups: Arc<Semaphore>,
}

pub enum Route {
    /// These very addresses were checked, so a second answer from the resolver cannot lead elsewhere.
    Direct(Vec<SocketAddr>),
    Through(Box<Intercept>, Arc<Semaphore>),
    /// A connection to a server in the sandbox itself.
    Back(DuplexStream),
}

impl Dialer {
    pub fn new(allowed: AllowList) -> Self {
        Self { allowed, operators_proxy: Matcher::from_env(), lookups: Semaphore::new(MAX_LOOKUPS).into() }
    }

    /// Whether `to` means the sandbox's own loopback, and not the host's.
    pub fn is_own_loopback(&self, to: &Destination) -> bool {
        let is_loopback = match &to.host {
            Host::Address(address) => address.is_loopback(),
            Host::Name(name) => name == "localhost",
        };
        is_loopback && self.allowed.names(&to.host) && !self.allowed.allows(to)
    }

    /// A name that is not on the list is not even looked up, since a lookup can carry data out.
    pub async fn route(&self, to: &Destination, is_tunnel: bool) -> Result<Route, Denial> {
        if !self.allowed.allows(to) {
            return Err(Denial::Refused(format!(
                "{to} is not on the sandbox's allow-list. Ask the user to add \"{to}\" to `allow_hosts`, or to pass \
                 `--allow-host {to}`"
            )));
        }
        let url = format!("{}://{to}", if is_tunnel { "https" } else { "http" }).parse::<Uri>();
        let proxy = url.ok().and_then(|url| self.operators_proxy.intercept(&url));
        let addresses = match resolve(to, &self.lookups).await {
            Ok(addresses) => addresses,
            // Behind a proxy, this host may well be unable to look outside names up.
            Err(_) if proxy.is_some() => Vec::new(),
            Err(cause) => return Err(failed(to, cause)),
        };
        let (usable, inner): (Vec<_>, Vec<_>) =
            addresses.into_iter().partition(|address| self.allowed.allows_resolved(address.ip(), to.port));
        // A proxy picks the address itself, so all must pass.
        if let Some(inner) = inner.first().filter(|_| usable.is_empty() || proxy.is_some()) {
            return Err(Denial::Refused(format!(
                "{to} leads to {inner}, which is a reserved, loopback, private or link-local address. If that is meant, ask the \
                 user to add \"{inner}\" to `allow_hosts` too"
            )));
        }
        Ok(proxy.map_or(Route::Direct(usable), |proxy| Route::Through(proxy.into(), self.lookups.clone())))
    }
}

impl Route {
    /// Sends one plain HTTP request, whose hop-by-hop headers are gone.
    pub async fn forward(
        self,
        to: &Destination,
        mut request: Request<Incoming>,
    ) -> Result<Response<Incoming>, BoxError> {
        let host = if to.port == 80 { to.host.to_string() } else { to.to_string() };
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let path = if path.starts_with('/') { path.to_owned() } else { format!("/{path}") };
        let target = if matches!(self, Self::Through(..)) { format!("http://{host}{path}") } else { path };
        *request.uri_mut() = target.parse()?;
        // Another name here could reach another site at the same address.
        request.headers_mut().insert(HOST, HeaderValue::from_str(&host)?);
        self.send(request).await
    }

    pub async fn tunnel(self, to: &Destination) -> Result<Box<dyn ByteStream>, BoxError> {
        if !matches!(self, Self::Through(..)) {
            return self.connect().await;
        }
        let request = Request::connect(to.to_string()).header(HOST, to.to_string()).body(Empty::<Bytes>::new())?;
        let response = timeout(TUNNEL_TIMEOUT, self.send(request)).await??;
        if !response.status().is_success() {
            return Err(format!("the user's own proxy answered {}", response.status()).into());
        }
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?)))
    }

    async fn connect(self) -> Result<Box<dyn ByteStream>, BoxError> {
        Ok(match self {
            Self::Direct(addresses) => Box::new(connect(&addresses).await?),
            Self::Through(proxy, lookups) => Box::new(
                connect_to_proxy(proxy.uri(), &lookups)
                    .await
                    .map_err(|cause| format!("the user's own proxy: {cause}"))?,
            ),
            Self::Back(stream) => Box::new(stream),
        })
    }

    async fn send<B>(self, mut request: Request<B>) -> Result<Response<Incoming>, BoxError>
    where
        B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        if let Self::Through(proxy, _) = &self {
            request.headers_mut().extend(proxy.basic_auth().map(|value| (PROXY_AUTHORIZATION, value.clone())));
        }
        let stream = TokioIo::new(self.connect().await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        // It ends when the response has been read or dropped.
        tokio::spawn(connection.with_upgrades());
        Ok(sender.send_request(request).await?)
    }
}

async fn resolve(to: &Destination, lookups: &Arc<Semaphore>) -> Result<Vec<SocketAddr>, String> {
    let named = match &to.host {
        Host::Address(address) => return Ok(vec![SocketAddr::new(*address, to.port)]),
        Host::Name(name) => (name.clone(), to.port),
    };
    let looking = async {
        let permit = lookups.clone().acquire_owned().await?;
        let found = spawn_blocking(move || {
            let _permit = permit;
            named.to_socket_addrs()
        });
        anyhow::Ok(found.await??.collect())
    };
    let found = timeout(LOOKUP_TIMEOUT, looking).await.map_err(|_| "looking its name up took too long")?;
    found.map_err(|error| error.to_string())
}

async fn connect_to_proxy(url: &Uri, lookups: &Arc<Semaphore>) -> Result<TcpStream, String> {
    let host = url.host().and_then(Host::parse).filter(|_| url.scheme_str() == Some("http"));
    let host = host.ok_or("only an http:// proxy can be used; the user can set HTTPS_PROXY to one")?;
    connect(&resolve(&Destination { host, port: url.port_u16().unwrap_or(80) }, lookups).await?).await
}

async fn connect(addresses: &[SocketAddr]) -> Result<TcpStream, String> {
    let mut cause = "it has no address".to_owned();
    for address in addresses {
        match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) => {
                stream.set_nodelay(true).ok();
                return Ok(stream);
            }
            Err(error) => cause = error.to_string(),
        }
    }
    Err(cause)
}

pub fn failed(to: &Destination, cause: impl std::fmt::Display) -> Denial {
    Denial::Failed(format!("{to} is allowed, but napbox could not reach it: {cause}"))
}
