//! The value of `--http`.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use anyhow::{Result, anyhow};
use http::uri::Authority;
use tokio::net::{TcpListener, TcpSocket, lookup_host};

/// Room for a burst of clients. The system may allow less.
const BACKLOG: u32 = 4096;

/// Where to listen. Without a host it is this machine alone.
#[derive(Clone, Debug)]
pub struct Address {
    /// In lower case; an IPv6 address keeps its brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        if text.starts_with("https://") {
            return Err("napbox speaks plain HTTP; for TLS, put a reverse proxy in front of it");
        }
        let text = text.trim_start_matches("http://").trim_end_matches('/');
        let text = text.trim_end_matches("/mcp");
        let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
        let host = if host.is_empty() { "localhost" } else { host };
        let is_plain = host.parse::<Authority>().is_ok_and(|parsed| parsed.host() == host);
        match port.parse() {
            Ok(port) if is_plain => Ok(Self { host: host.to_owned(), port }),
            _ => Err("write PORT or HOST:PORT with a port from 0 to 65535, \
                such as 8080, 0.0.0.0:8080 or [::1]:8080"),
        }
    }
}

impl Address {
    pub(crate) async fn listen(&self) -> Result<TcpListener> {
        self.resolve().await.and_then(listen_at).map_err(|error| {
            let advice = match error.kind() {
                ErrorKind::AddrInUse => "stop the program that has the port, or choose another (0 takes any free one)",
                ErrorKind::PermissionDenied => "choose a port from 1024 up",
                _ => "name an address of this machine, or 0.0.0.0 for all of them",
            };
            anyhow!("cannot listen on {}:{}: {error}; {advice}", self.host, self.port)
        })
    }

    async fn resolve(&self) -> io::Result<SocketAddr> {
        // No resolver is asked about `localhost`, so it cannot turn out to be another interface.
        let localhost = (self.host == "localhost").then_some(Ipv4Addr::LOCALHOST.into());
        if let Some(ip) = ip_address(&self.host).or(localhost) {
            return Ok(SocketAddr::new(ip, self.port));
        }
        let found = lookup_host((self.host.as_str(), self.port)).await?;
        found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| io::Error::other("it has no address"))
    }
}

pub(crate) fn listen_at(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// A URL's host, if it is an IP address.
pub(crate) fn ip_address(host: &str) -> Option<IpAddr> {
    host.trim_start_matches('[').trim_end_matches(']').parse().ok()
}

/// Whether a URL's host, in lower case, can only mean this machine.
pub(crate) fn is_loopback(host: &str) -> bool {
    host == "localhost" || ip_address(host).is_some_and(|ip| ip.to_canonical().is_loopback())
}
