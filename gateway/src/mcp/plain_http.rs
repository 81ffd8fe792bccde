//! HTTP for a static program: no TLS, no resolver, and a connection for each request.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use http::header::HOST;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use napbox_shared::mcp::upstream::Ending;
use napbox_shared::mcp::upstream::http::{Body, HttpClient, HttpError, is_loopback, origin};
use napbox_shared::task;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::network::connect_to;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const DIAL_FROM_HOST: &str = "have napbox dial it, with `location = \"host\"`";

pub struct PlainHttp;

#[async_trait]
impl HttpClient for PlainHttp {
    async fn send(&self, mut request: Request<Bytes>) -> Result<Response<Body>, HttpError> {
        let url = request.uri().clone();
        let stream = TokioIo::new(connect(&url).await?);
        if let Some(host) = url.authority().and_then(|host| host.as_str().parse().ok()) {
            request.headers_mut().entry(HOST).or_insert(host);
        }
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        *request.uri_mut() = format!("{}{query}", url.path()).parse().unwrap_or_default();

        let broken = move |error: hyper::Error| HttpError::broken(&url, error.source().unwrap_or(&error));
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.map_err(&broken)?;
        let connection = AbortOnDropHandle::new(task::spawn(connection));
        let response = sender.send_request(request.map(Full::new)).await.map_err(&broken)?;
        Ok(response.map(|body| {
            let holding_connection = move |error| {
                let _open = &connection;
                broken(error)
            };
            body.into_data_stream().map_err(holding_connection).boxed()
        }))
    }
}

async fn connect(url: &Uri) -> Result<TcpStream, HttpError> {
    let unusable = |cause: String| HttpError::Unusable(Ending::because(cause));
    if url.scheme_str() != Some("http") {
        return Err(unusable(format!("the gateway has no TLS; use http://, or {DIAL_FROM_HOST}")));
    }
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let addresses = match host.parse::<IpAddr>() {
        Ok(address) => vec![address],
        Err(_) if is_loopback(url) => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        Err(_) => {
            return Err(unusable(format!(
                "the gateway cannot look up the name {host}; use localhost or an IP address, or {DIAL_FROM_HOST}"
            )));
        }
    };
    let mut first_error: Option<io::Error> = None;
    for address in addresses {
        let connecting = connect_to(SocketAddr::new(address, url.port_u16().unwrap_or(80)));
        match timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) => {
                stream.set_nodelay(true).ok();
                return Ok(stream);
            }
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    let error = first_error.expect("there is an address");
    Err(match error.kind() {
        ErrorKind::NetworkUnreachable if is_loopback(url) => unusable(format!(
            "this sandbox has no loopback on which to reach {}; use the bubblewrap backend, set `network = \"open\"`, \
             or {DIAL_FROM_HOST}",
            origin(url)
        )),
        ErrorKind::NetworkUnreachable | ErrorKind::PermissionDenied => unusable(format!(
            "this sandbox has no route to {}; set `network = \"open\"`, or {DIAL_FROM_HOST}",
            origin(url)
        )),
        _ => HttpError::unreachable(url, &error),
    })
}
