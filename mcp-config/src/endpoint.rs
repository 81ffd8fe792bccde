//! Validation and OAuth settings for a server at a URL.

use http::{HeaderName, HeaderValue, Uri};
use napbox_shared::mcp::HttpEndpoint;

use crate::secrets::holds_reference;

/// An OAuth client that the operator registered.
#[derive(Clone, Default, PartialEq)]
pub struct OAuthClient {
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    /// The authorization server that it is registered with.
    pub issuer: Option<String>,
    pub scopes: Vec<String>,
    /// The loopback port of its registered redirect address.
    pub callback_port: Option<u16>,
}

/// The error reads as a continuation of the entry's name.
pub fn check_endpoint(endpoint: &HttpEndpoint) -> Result<(), String> {
    if !is_http_url(&endpoint.url) {
        return Err("has a `url` that is no http:// or https:// URL; correct it".into());
    }
    check_headers(endpoint)
}

pub fn is_http_url(url: &str) -> bool {
    let uri = url.parse::<Uri>().ok().filter(|uri| uri.host().is_some_and(|host| !host.is_empty()));
    uri.is_some_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
}

pub fn check_headers(endpoint: &HttpEndpoint) -> Result<(), String> {
    for (name, value) in &endpoint.headers {
        if HeaderName::try_from(name).is_err() {
            return Err("has a header whose name is not valid; use letters, digits and `-`".into());
        }
        if !holds_reference(value) && HeaderValue::try_from(value).is_err() {
            return Err(format!("has a header {name} that is not printable ASCII; retype it"));
        }
    }
    Ok(())
}
