//! A tunnel whose TLS ends at the proxy, so that keys can be put into its requests.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT_ENCODING, CONNECTION, SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use napbox_base::first_chars;
use napbox_config::Destination;
use napbox_config::access::Access;
use napbox_shared::link::ByteStream;
use napbox_shared::task;
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::{sleep, timeout};

use super::answer::{Answer, BoxError, Denial, remove_hop_by_hop};
use super::dial::Purpose;
use super::mask::Mask;
use super::masked_body::{join_masked, mask_of, mask_response};
use super::proxy::{Proxy, http_server, join};
use super::tls::server_name;
use super::{Key, Rules, swap};

/// The first byte of a TLS connection.
const HANDSHAKE: u8 = 0x16;
/// A client that has said nothing for so long may be waiting for its server to speak.
const SILENCE: Duration = Duration::from_secs(1);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// A smaller buffer than a TLS record would cost each a second read.
const READ_BYTES: usize = 32 << 10;
const MAX_RECORDED_PATH_CHARS: usize = 500;

/// What is not TLS, such as SSH to the same host, is passed on as it is.
pub async fn serve(proxy: &Proxy, client: impl ByteStream, to: &Destination) {
    let mut client = BufReader::new(client);
    let connect = async || proxy.connect(to, Purpose::Tunnel, &*proxy.policy.rules().await).await;
    let server_speaks = async {
        sleep(SILENCE).await;
        let mut server = BufReader::new(connect().await.ok()?);
        server.fill_buf().await.is_ok_and(|greeting| !greeting.is_empty()).then_some(server)
    };
    let is_tls = tokio::select! {
        first = client.fill_buf() => match first {
            Ok([first, ..]) => *first == HANDSHAKE,
            _ => return,
        },
        Some(server) = server_speaks => return join(Box::new(client), Box::new(server)).await,
    };
    let outcome = match is_tls {
        true => serve_tls(proxy, client, to).await,
        false => match connect().await {
            Ok(server) => return join(Box::new(client), server).await,
            Err(denial) => Err(denial),
        },
    };
    if let Err(denial) = outcome {
        proxy.deny(denial).await;
    }
}

async fn serve_tls(proxy: &Proxy, client: impl ByteStream, to: &Destination) -> Result<(), Denial> {
    let acceptor = proxy.tls.acceptor_for(&to.host).map_err(|cause| Denial::failed(to, cause))?;
    let Ok(client) = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(client)).await else { return Ok(()) };
    let client = client.map_err(|cause| {
        Denial::Failed(format!(
            "a program gave up its TLS connection to {to} ({cause}). napbox answers for that host in order to put keys \
             in, so the program must speak HTTP/1.1 and trust the certificates in $SSL_CERT_FILE"
        ))
    })?;
    let tls_name = client.get_ref().1.server_name().map(String::from);
    let connection = Connection { proxy, to, tls_name, server: Mutex::default(), upgrade: Mutex::default() };
    let shared = &connection;
    let answer = move |request| async move {
        match shared.forward(request).await {
            Ok(answer) => Ok::<_, Infallible>(answer),
            Err(denial) => Ok(proxy.deny(denial).await),
        }
    };
    let mut builder = http_server();
    builder.preserve_header_case(true).auto_date_header(false);
    builder.serve_connection(TokioIo::new(client), service_fn(answer)).with_upgrades().await.ok();
    if let Some((client, server, mask)) = connection.upgrade.into_inner()
        && let Ok((client, server)) = tokio::try_join!(client, server)
    {
        join_masked(TokioIo::new(client), TokioIo::new(server), mask).await.ok();
    }
    Ok(())
}

struct Connection<'a> {
    proxy: &'a Proxy,
    to: &'a Destination,
    tls_name: Option<String>,
    /// Kept between requests, with the rules under which it was made.
    server: Mutex<Option<(SendRequest<Incoming>, Arc<Rules>)>>,
    upgrade: Mutex<Option<(OnUpgrade, OnUpgrade, Mask)>>,
}

impl Connection<'_> {
    async fn forward(&self, mut request: Request<Incoming>) -> Result<Answer, Denial> {
        let to = self.to;
        let client_upgrade = hyper::upgrade::on(&mut request);
        let (mut head, body) = request.into_parts();
        keep_only_upgrade(&mut head.headers);
        swap::check_names(&mut head, to, self.tls_name.as_deref())
            .map_err(|cause| Denial::Refused(format!("a request to {to} was not sent, since {cause}")))?;
        let rules = self.proxy.policy.rules().await;
        let swapped = self.swap(&mut head, &rules).await?;
        let mut keys: Vec<_> = rules.keys_for(to).collect();
        // One value may be part of another.
        keys.sort_by_key(|key| Reverse(key.value.as_ref().map_or(0, String::len)));
        if !keys.is_empty() {
            // An echoed value cannot be found in what is compressed.
            head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            head.headers.remove(SEC_WEBSOCKET_EXTENSIONS);
        }

        let mut server = self.server(&rules).await?;
        for key in swapped {
            self.record(key, &head, "swapped").await;
        }
        let response = server.send_request(Request::from_parts(head, body)).await;
        let mut response: Response<_> = response.map_err(|cause| Denial::failed(to, cause))?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            *self.upgrade.lock() = Some((client_upgrade, hyper::upgrade::on(&mut response), mask_of(&keys)));
            keep_only_upgrade(response.headers_mut());
        } else {
            *self.server.lock() = Some((server, rules.clone()));
            remove_hop_by_hop(response.headers_mut());
        }
        mask_response(response, &keys).map_err(|cause| Denial::Failed(format!("{to} was reached, but {cause}")))
    }

    /// Returns the keys that were put in. A credential's placeholder that is for another host goes as it is.
    async fn swap<'r>(&self, head: &mut Parts, rules: &'r Rules) -> Result<Vec<&'r Key>, Denial> {
        let to = self.to;
        let is_sent = |key: &&Key| swap::mentions(&head.uri, &head.headers, &key.placeholder);
        let mut keys: Vec<_> = rules.keys.iter().filter(is_sent).collect();
        keys.retain(|key| key.server.is_some() || key.hosts.allows(to));
        for key in &keys {
            let label = key.label();
            if let Some((server, fingerprint)) = key.server.clone().filter(|_| !key.hosts.allows(to)) {
                self.record(key, head, "refused").await;
                let access = Access::Key { server, fingerprint, secret: key.name.clone(), destination: to.to_string() };
                return Err(Denial::Unapproved(format!("{label} may not be sent to {to}"), access));
            }
            let unusable = |cause: &str| Denial::Refused(format!("{label} was not sent to {to}: {cause}"));
            let value = key.value.as_ref().map_err(|cause| unusable(cause))?;
            swap::put_in(head, &key.placeholder, value).map_err(|cause| unusable(&format!("its value {cause}")))?;
        }
        Ok(keys)
    }

    /// The earlier connection, unless it has ended or the operator has changed what is allowed.
    async fn server(&self, rules: &Arc<Rules>) -> Result<SendRequest<Incoming>, Denial> {
        let earlier = self.server.lock().take();
        if let Some((mut server, its_rules)) = earlier
            && Arc::ptr_eq(&its_rules, rules)
            && server.ready().await.is_ok()
        {
            return Ok(server);
        }
        let stream = self.proxy.connect(self.to, Purpose::VerifiedTls, rules).await?;
        let shaking_hands = async {
            let connector = self.proxy.tls.connector().await?;
            let connecting =
                connector.connect(server_name(&self.to.host)?, BufReader::with_capacity(READ_BYTES, stream));
            let stream = timeout(HANDSHAKE_TIMEOUT, connecting).await?.map_err(|cause| {
                format!("{cause}. If its certificate comes from an authority of the user's own, they can name that in `ca_file`")
            })?;
            let (server, connection) =
                http1::Builder::new().preserve_header_case(true).handshake(TokioIo::new(stream)).await?;
            // It ends when the client's connection has, and the last response has been read or dropped.
            task::spawn(connection.with_upgrades());
            Ok::<_, BoxError>(server)
        };
        shaking_hands.await.map_err(|cause| Denial::failed(self.to, cause))
    }

    /// The query is left out, since it may hold the value.
    async fn record(&self, key: &Key, head: &Parts, outcome: &str) {
        let details = json!({
            "server": key.server.as_ref().map(|(name, _)| name),
            "host": self.to.to_string(),
            "method": first_chars(head.method.as_str(), 20),
            "path": first_chars(head.uri.path(), MAX_RECORDED_PATH_CHARS),
        });
        self.proxy.record("credential", &key.name, outcome, details).await;
    }
}

fn keep_only_upgrade(headers: &mut HeaderMap) {
    let upgrade = headers.get(UPGRADE).cloned();
    remove_hop_by_hop(headers);
    if let Some(upgrade) = upgrade {
        headers.extend([(UPGRADE, upgrade), (CONNECTION, HeaderValue::from_static("Upgrade"))]);
    }
}
