//! The HTTP client for MCP servers that the host connects to, and the mapping of its errors.

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use http::{Request, Response, Uri};
use napbox_sandbox::http_client::{client_for, root_cause};
use napbox_shared::mcp::upstream::Ending;
use napbox_shared::mcp::upstream::http::{Body, HttpClient, HttpError, origin};

const TRUST_ADVICE: &str = "to trust another authority, name its certificate in SSL_CERT_FILE";

pub struct HostHttp;

#[async_trait]
impl HttpClient for HostHttp {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, HttpError> {
        let url = request.uri().clone();
        let client = client_for(&url).await.map_err(|error| {
            let cause = root_cause(&error);
            HttpError::Unusable(Ending::because(format!("cannot set up TLS: {cause}; {TRUST_ADVICE}")))
        })?;
        let sending = async { client.execute(request.try_into()?).await };
        let mut received = sending.await.map_err(|error| explain(error, &url))?;
        let mut head = Response::new(());
        *head.status_mut() = received.status();
        *head.headers_mut() = std::mem::take(received.headers_mut());
        Ok(head.map(|()| received.bytes_stream().map_err(move |error| explain(error, &url)).boxed()))
    }
}

fn explain(error: reqwest::Error, url: &Uri) -> HttpError {
    let error = error.without_url();
    let cause = root_cause(&error);
    let unusable = |cause: String| HttpError::Unusable(Ending::because(cause));
    match cause.downcast_ref::<rustls::Error>() {
        _ if error.is_builder() => unusable(format!("its `url` is not valid: {cause}")),
        _ if !error.is_connect() => HttpError::broken(url, cause),
        Some(rustls::Error::InvalidCertificate(_)) => {
            unusable(format!("TLS with {} failed: {cause}; {TRUST_ADVICE}", origin(url)))
        }
        Some(_) => unusable(format!("TLS with {} failed: {cause}; check its `url`", origin(url))),
        None => HttpError::unreachable(url, cause),
    }
}
