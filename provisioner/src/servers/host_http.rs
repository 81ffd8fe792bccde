//! HTTP from the host, with TLS against the system's roots and the proxies of the usual variables.

use std::error::Error;
use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use http::{Request, Response, Uri};
use napbox_shared::mcp::upstream::Ending;
use napbox_shared::mcp::upstream::http::{Body, HttpClient, HttpError, is_loopback, origin};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Below the five seconds of Node and uvicorn: a call sent as the server closes the connection has an unknown outcome.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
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

/// Made on first use, because reading the system's roots takes longer than all of napbox's start.
pub async fn client_for(url: &Uri) -> reqwest::Result<&'static reqwest::Client> {
    static CLIENTS: [[OnceLock<reqwest::Client>; 2]; 2] = [const { [const { OnceLock::new() }; 2] }; 2];
    let (is_direct, is_tls) = (is_loopback(url), url.scheme_str() == Some("https"));
    let slot = &CLIENTS[usize::from(is_direct)][usize::from(is_tls)];
    if let Some(client) = slot.get() {
        return Ok(client);
    }
    let building = tokio::task::spawn_blocking(move || {
        crate::tls::choose_provider();
        let builder = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT);
        let builder = if is_direct { builder.no_proxy() } else { builder };
        if is_tls { builder } else { builder.tls_certs_only([]) }.build()
    });
    let client = building.await.expect("building a client does not panic")?;
    Ok(slot.get_or_init(|| client))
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

pub fn root_cause<'e>(error: &'e (dyn Error + 'static)) -> &'e (dyn Error + 'static) {
    // An I/O error skips what it wraps when asked for its source.
    let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    wrapped.map(|inner| inner as &dyn Error).or_else(|| error.source()).map_or(error, root_cause)
}
