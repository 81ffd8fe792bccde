//! Decides on a destination and connects to it, directly or through the operator's own proxy.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::Empty;
use hyper::body::{Body, Incoming};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use napbox_config::Destination;
use napbox_config::access::Access;
use napbox_config::destination::Host;
use napbox_shared::link::{ByteStream, Reply};
use napbox_shared::protocol;
use napbox_shared::task;
use napbox_shared::task::spawn_blocking;
use tokio::io::duplex;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Rules;
use super::answer::{BoxError, Denial};
use crate::sandbox::Awake;

pub const BUFFER_BYTES: usize = 64 << 10;
/// A lookup cannot be cancelled, and holds one of the threads that all workspaces share.
const MAX_LOOKUPS: usize = 8;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(15);
/// For each address.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TUNNEL_TIMEOUT: Duration = Duration::from_secs(60);

/// What a sandbox reaches without the proxy. Towards a host that has no key, the proxy gives it the same.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Its network is closed, so the allow-list decides.
    Nothing,
    /// All that this host does.
    Host,
    /// What its own network does, which this host's may exceed.
    Own,
}

pub struct Dialer {
    reach: Reach,
    /// `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY` of this process.
    operators_proxy: Matcher,
    /// The same of the sandbox's `env`.
    own_proxy: Option<Matcher>,
    lookups: Arc<Semaphore>,
}

pub struct Route {
    first_hop: Hop,
    /// Set if the first hop leads to a proxy.
    proxy: Option<Intercept>,
}

enum Hop {
    /// These very addresses were checked, so a second answer from the resolver cannot lead elsewhere.
    Addresses(Vec<SocketAddr>),
    /// A connection that the gateway has made.
    Made(Box<dyn ByteStream>),
}

impl Dialer {
    pub fn new(reach: Reach, own_proxy: Option<Matcher>) -> Self {
        Self { reach, operators_proxy: Matcher::from_env(), own_proxy, lookups: Semaphore::new(MAX_LOOKUPS).into() }
    }

    /// A server in the sandbox itself. `no_proxy` cannot except one port, so its clients may come here too.
    pub async fn own_server(&self, to: &Destination, rules: &Rules, sandbox: &Weak<Awake>) -> Option<Route> {
        let is_loopback = match &to.host {
            Host::Address(address) => address.is_loopback() || address.is_unspecified(),
            Host::Name(name) => name.rsplit('.').next() == Some("localhost"),
        };
        (is_loopback && self.reach != Reach::Host && !rules.allowed.allows(to)).then_some(())?;
        let stream = through_gateway(sandbox, protocol::Request::Connect(to.port)).await.ok()?;
        Some(Route { first_hop: Hop::Made(stream), proxy: None })
    }

    /// A name that is not on the list is not even looked up, since a lookup can carry data out.
    pub async fn route(
        &self,
        to: &Destination,
        purpose: Purpose,
        rules: &Rules,
        sandbox: &Weak<Awake>,
    ) -> Result<Route, Denial> {
        let url = format!("{}://{to}", if purpose == Purpose::Http { "http" } else { "https" }).parse::<Uri>().ok();
        let has_key = rules.keys_for(to).next().is_some();
        if self.reach != Reach::Nothing && !has_key {
            let proxy = url.and_then(|url| self.own_proxy.as_ref()?.intercept(&url));
            return self.as_the_sandbox(to, proxy, sandbox).await.map_err(|cause| Denial::failed(to, cause));
        }
        if !rules.allowed.allows(to) {
            let refusal = format!("{to} is not on the sandbox's allow-list");
            return Err(Denial::Unapproved(refusal, Access::Host { destination: to.to_string() }));
        }
        let proxy = url.and_then(|url| self.operators_proxy.intercept(&url));
        let addresses = match resolve(to, &self.lookups).await {
            Ok(addresses) => addresses,
            // Behind a proxy, this host may well be unable to look outside names up.
            Err(_) if proxy.is_some() => Vec::new(),
            Err(cause) => return Err(Denial::failed(to, cause)),
        };
        // Whatever the name leads to gets nothing before it has shown that name's certificate.
        let is_any_good = self.reach == Reach::Host || has_key && purpose == Purpose::VerifiedTls;
        let is_usable = |address: &SocketAddr| is_any_good || rules.allowed.allows_resolved(address.ip(), to.port);
        let (usable, inner): (Vec<_>, Vec<_>) = addresses.into_iter().partition(is_usable);
        // A proxy picks the address itself, so all must pass.
        if let Some(inner) = inner.first().filter(|_| usable.is_empty() || proxy.is_some()) {
            let refusal =
                format!("{to} leads to {inner}, which is a reserved, loopback, private or link-local address");
            return Err(Denial::Unapproved(refusal, Access::Host { destination: inner.to_string() }));
        }
        let Some(proxy) = proxy else { return Ok(Route { first_hop: Hop::Addresses(usable), proxy: None }) };
        let addresses = async { resolve(&destination_of(&proxy)?, &self.lookups).await }.await;
        let addresses = addresses.map_err(|cause| Denial::failed(to, format!("the user's own proxy: {cause}")))?;
        Ok(Route { first_hop: Hop::Addresses(addresses), proxy: Some(proxy) })
    }

    async fn as_the_sandbox(
        &self,
        to: &Destination,
        proxy: Option<Intercept>,
        sandbox: &Weak<Awake>,
    ) -> Result<Route, BoxError> {
        let next = proxy.as_ref().map(destination_of).transpose()?.unwrap_or(to.clone());
        let first_hop = match self.reach {
            Reach::Host => Hop::Addresses(resolve(&next, &self.lookups).await?),
            _ => Hop::Made(through_gateway(sandbox, protocol::Request::Dial(next.to_string())).await?),
        };
        Ok(Route { first_hop, proxy })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Http,
    Tunnel,
    /// The proxy is the TLS client.
    VerifiedTls,
}

async fn through_gateway(sandbox: &Weak<Awake>, request: protocol::Request) -> Result<Box<dyn ByteStream>, BoxError> {
    let mut channel = sandbox.upgrade().ok_or("the sandbox has ended")?.open(&request).await?;
    timeout(LOOKUP_TIMEOUT + CONNECT_TIMEOUT, channel.receive::<Reply<()>>()).await???;
    let (near, far) = duplex(BUFFER_BYTES);
    task::spawn(channel.splice(far));
    Ok(Box::new(near))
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
        let target = if self.proxy.is_some() { format!("http://{host}{path}") } else { path };
        *request.uri_mut() = target.parse()?;
        // Another name here could reach another site at the same address.
        request.headers_mut().insert(HOST, HeaderValue::from_str(&host)?);
        self.send(request).await
    }

    pub async fn tunnel(self, to: &Destination) -> Result<Box<dyn ByteStream>, BoxError> {
        if self.proxy.is_none() {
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
        let whose = if self.proxy.is_some() { "the user's own proxy: " } else { "" };
        Ok(match self.first_hop {
            Hop::Addresses(addresses) => {
                Box::new(connect(&addresses).await.map_err(|cause| format!("{whose}{cause}"))?)
            }
            Hop::Made(stream) => stream,
        })
    }

    async fn send<B>(self, mut request: Request<B>) -> Result<Response<Incoming>, BoxError>
    where
        B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        if let Some(proxy) = &self.proxy {
            request.headers_mut().extend(proxy.basic_auth().map(|value| (PROXY_AUTHORIZATION, value.clone())));
        }
        let stream = TokioIo::new(self.connect().await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        // It ends when the response has been read or dropped.
        task::spawn(connection.with_upgrades());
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

fn destination_of(proxy: &Intercept) -> Result<Destination, String> {
    let url = proxy.uri();
    let host = url.host().and_then(Host::parse).filter(|_| url.scheme_str() == Some("http"));
    let host = host.ok_or("only an http:// proxy can be used; the user can set HTTPS_PROXY to one")?;
    Ok(Destination { host, port: url.port_u16().unwrap_or(80) })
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

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_ninth_lookup_waits_for_up_to_15_seconds() {
        let Dialer { lookups, .. } = Dialer::new(Reach::Nothing, None);
        let to = Destination { host: Host::Name("localhost".into()), port: 80 };
        let _seven = lookups.try_acquire_many(7).unwrap();
        let began = Instant::now();
        assert!(resolve(&to, &lookups).await.is_ok() && began.elapsed().is_zero());
        for (milliseconds, fault) in [(14_999, None), (15_001, Some("looking its name up took too long"))] {
            let eighth = lookups.try_acquire().unwrap();
            let ending = async move {
                sleep(Duration::from_millis(milliseconds)).await;
                drop(eighth);
            };
            let (ninth, ()) = tokio::join!(resolve(&to, &lookups), ending);
            assert_eq!(ninth.err().as_deref(), fault);
        }
    }
}
