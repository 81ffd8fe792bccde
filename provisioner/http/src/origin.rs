//! Keeps out web pages that the operator did not name.
//!
//! `Origin` reveals a cross-site page. `Host` reveals one whose name was pointed at this server after it
//! loaded (DNS rebinding), which the browser takes for the same site.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::header::{self, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use napbox_config::HttpConfig;

use crate::address::{ip_address, is_loopback};
use crate::{Address, Failure};

pub struct OriginPolicy {
    hosts: Vec<String>,
    origins: Vec<String>,
    bound: SocketAddr,
}

impl OriginPolicy {
    pub fn new(config: &HttpConfig, address: &Address, bound: SocketAddr) -> Self {
        let hosts = config.allowed_hosts.iter().chain([&address.host]).cloned().collect();
        let own = ["localhost", "127.0.0.1", "[::1]"].map(|host| format!("http://{host}:{}", bound.port()));
        Self { hosts, origins: config.allowed_origins.iter().cloned().chain(own).collect(), bound }
    }

    /// The port is not looked at: a forwarded one differs from ours, and rebinding changes only the name.
    fn allows_host(&self, authority: &str) -> bool {
        let Ok(parsed) = authority.parse::<Authority>() else { return false };
        let host = parsed.host().trim_end_matches('.');
        let matches = |allowed: &String| match allowed.strip_prefix('*') {
            Some(suffix) => host.ends_with(suffix),
            None => host == allowed,
        };
        // An address, unlike a name, cannot be pointed elsewhere.
        let is_public_address = ip_address(host).is_some() && !self.bound.ip().is_loopback();
        !authority.contains('@') && (is_loopback(host) || is_public_address || self.hosts.iter().any(matches))
    }

    fn allows_origin(&self, origin: &str, host: &str) -> bool {
        let site = origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"));
        site == Some(host) || self.origins.iter().any(|allowed| allowed == origin)
    }

    fn check(&self, headers: &HeaderMap) -> Result<(), Failure> {
        let hosts: Vec<_> = values(headers, HOST).collect();
        let [host] = &hosts[..] else {
            return Err(Failure::new(StatusCode::BAD_REQUEST, "a request needs one Host header"));
        };
        let forbidden = |what: &str, value: &str, key: &str| {
            let why = format!(
                "the {what} {value:?} is not allowed; \
                 if it should be, add it to `{key}` under [http] in napbox's configuration"
            );
            Err(Failure::new(StatusCode::FORBIDDEN, why))
        };
        if !self.allows_host(host) {
            return forbidden("host", host, "allowed_hosts");
        }
        match values(headers, ORIGIN).find(|origin| !self.allows_origin(origin, host)) {
            Some(origin) => forbidden("origin", &origin, "allowed_origins"),
            None => Ok(()),
        }
    }
}

fn values(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = String> {
    headers.get_all(name).into_iter().map(|value| String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase())
}

/// Refuses other sites, and lets the pages of those that are allowed read the answer (CORS).
pub async fn check(State(policy): State<Arc<OriginPolicy>>, request: Request, next: Next) -> Response {
    if let Err(refusal) = policy.check(request.headers()) {
        return refusal.into_response_at(request.uri().path());
    }
    let Some(origin) = request.headers().get(ORIGIN).cloned() else {
        return next.run(request).await;
    };
    let mut response = match *request.method() {
        Method::OPTIONS => preflight(request.headers()),
        _ => next.run(request).await,
    };
    let headers = response.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("Mcp-Session-Id, WWW-Authenticate"));
    headers.append(header::VARY, ORIGIN.into());
    response
}

/// A browser asks this without the token. Any header is granted, since tools name their own `Mcp-Param-*`.
fn preflight(asked: &HeaderMap) -> Response {
    let mut granted = HeaderMap::new();
    for (question, answer) in [
        (header::ACCESS_CONTROL_REQUEST_METHOD, header::ACCESS_CONTROL_ALLOW_METHODS),
        (header::ACCESS_CONTROL_REQUEST_HEADERS, header::ACCESS_CONTROL_ALLOW_HEADERS),
    ] {
        granted.extend(asked.get(question).map(|value| (answer, value.clone())));
    }
    granted.insert(header::ACCESS_CONTROL_MAX_AGE, 600.into());
    (StatusCode::NO_CONTENT, granted).into_response()
}
