//! A server's URL together with the headers that go to it, and to nobody else.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, Uri};
use percent_encoding::percent_decode_str;

use super::address::{follow, origin};
use super::{Body, HttpClient, HttpError};
use crate::mcp::HttpEndpoint;
use crate::mcp::upstream::Ending;

const MAX_REDIRECTS: usize = 5;
/// Shorter values are not keys, and masking them would garble a message.
const MIN_SECRET_LENGTH: usize = 6;

pub struct Target {
    /// Without its credentials, which are in `headers`.
    pub(super) url: Uri,
    headers: HeaderMap,
    pub(super) client: Arc<dyn HttpClient>,
}

impl Target {
    /// Checks `endpoint`, and dials nothing yet.
    pub fn new(endpoint: &HttpEndpoint, client: Arc<dyn HttpClient>) -> Result<Self, Ending> {
        Self::read(endpoint, client).ok_or_else(|| Ending::because("its `url` or one of its `headers` is not valid"))
    }

    fn read(endpoint: &HttpEndpoint, client: Arc<dyn HttpClient>) -> Option<Self> {
        let mut headers = HeaderMap::new();
        let mut url = endpoint.url.parse::<Uri>().ok()?.into_parts();
        let authority = url.authority.clone()?;
        if let Some((credentials, host)) = authority.as_str().rsplit_once('@') {
            let mut pair: Vec<u8> = percent_decode_str(credentials).collect();
            pair.extend((!credentials.contains(':')).then_some(b':'));
            headers.insert(AUTHORIZATION, format!("Basic {}", BASE64.encode(pair)).parse().ok()?);
            url.authority = Some(host.parse().ok()?);
        }
        for (name, value) in &endpoint.headers {
            headers.insert(name.parse::<HeaderName>().ok()?, value.parse().ok()?);
        }
        headers.values_mut().for_each(|value| value.set_sensitive(true));
        Some(Self { url: Uri::from_parts(url).ok()?, headers, client })
    }

    /// Sends a request to the server's URL. A `body` is JSON.
    pub async fn send(&self, method: Method, headers: HeaderMap, body: Bytes) -> Result<Response<Body>, HttpError> {
        self.send_to(self.url.clone(), method, headers, body).await
    }

    pub(super) async fn send_to(
        &self,
        mut url: Uri,
        method: Method,
        own_headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Body>, HttpError> {
        let mut headers = self.headers.clone();
        headers.extend(own_headers);
        let user_agent = HeaderValue::from_static(concat!("napbox/", env!("CARGO_PKG_VERSION")));
        headers.entry(USER_AGENT).or_insert(user_agent);
        if method == Method::GET {
            headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        } else if method == Method::POST {
            headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        for _ in 0..=MAX_REDIRECTS {
            let mut request = Request::new(body.clone());
            *request.method_mut() = method.clone();
            *request.uri_mut() = url.clone();
            *request.headers_mut() = headers.clone();
            let response = self.client.send(request).await?;
            let moved = match response.status().as_u16() {
                301 | 307 | 308 => true,
                // These may follow a POST that was carried out.
                302 | 303 => method == Method::GET,
                _ => false,
            };
            let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
            let Some(location) = location.filter(|_| moved) else { return Ok(response) };
            url = follow(&url, location).map_err(|address| HttpError::Denied(format!("it redirects to {address}")))?;
        }
        Err(HttpError::Denied(format!("it redirects more than {MAX_REDIRECTS} times; check its `url`")))
    }

    pub(super) fn origin(&self) -> String {
        origin(&self.url)
    }

    /// `text` with the values of the headers and the query masked.
    pub(super) fn without_secrets(&self, text: &str) -> String {
        let in_headers = self.headers.values().filter_map(|value| value.to_str().ok());
        let in_query = self.url.query().unwrap_or_default().split('&');
        (in_headers.flat_map(str::split_whitespace))
            .chain(in_query.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value)))
            .filter(|secret| secret.len() >= MIN_SECRET_LENGTH)
            .fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }
}
