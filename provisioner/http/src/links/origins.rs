//! The origins at which a link is reached.
//!
//! A link's own has a host that starts with its name. Browsers find any name under `localhost`, but most libraries do
//! not, so without a wildcard in `links_url` the URL has an origin that all links share, and a browser is sent on.

use std::net::SocketAddr;

use http::uri::Authority;
use napbox_base::{Error, ErrorKind};
use napbox_config::HttpConfig;
use napbox_workspace::links::LinkRecord;

use crate::address::is_loopback;

const WILDCARD: &str = "://*.";

/// Cannot be guessed, and opens nothing: a host name reaches resolvers, logs and other sites.
fn name(link: &LinkRecord) -> &str {
    &link.digest[..32]
}

pub fn in_url(config: &HttpConfig, link: &LinkRecord, bound: SocketAddr, asked_at: Option<&str>) -> String {
    match (&config.links_url, asked_at.and_then(|host| host.parse::<Authority>().ok())) {
        (Some(url), _) => url.replacen('*', name(link), 1),
        (None, _) if !bound.ip().is_unspecified() => format!("http://{bound}"),
        (None, asked_at) => {
            format!("http://{}:{}", asked_at.as_ref().map_or("localhost", Authority::host), bound.port())
        }
    }
}

/// The link's own origin, if that is where a request with this `Host` was sent.
pub fn if_own(config: &HttpConfig, link: &LinkRecord, host: &Authority) -> Option<String> {
    let domain = host.host().strip_prefix(name(link))?.strip_prefix('.')?;
    let is_for_domain =
        |url: &&String| url.split_once(WILDCARD).and_then(|(_, it)| it.split(':').next()) == Some(domain);
    match config.links_url.as_ref().filter(is_for_domain) {
        Some(url) => Some(url.replacen('*', name(link), 1)),
        None => (domain == "localhost").then(|| format!("http://{host}")),
    }
}

/// The link's own origin, for a browser that came to the shared one at `host`.
pub fn own_beside(config: &HttpConfig, link: &LinkRecord, host: &Authority) -> Result<String, Error> {
    let advice = match &config.links_url {
        Some(url) if url.contains(WILDCARD) => "open the link's own URL, and have the proxy pass the Host header on",
        url if is_loopback(host.host()) && url.as_ref().is_none_or(|url| *url == format!("http://{host}")) => {
            return Ok(format!("http://{}.localhost:{}", name(link), host.port_u16().unwrap_or(80)));
        }
        _ => "set `links_url` under [http] to a name with a wildcard, as in \"https://*.example.net\"",
    };
    Err(ErrorKind::Conflict.error(format!("a page from a sandbox needs a host name of its own; {advice}")))
}
