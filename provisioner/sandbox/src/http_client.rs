//! The host's HTTP clients, with TLS against the system's roots and the proxies of the usual variables.

use std::error::Error;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::Uri;
use napbox_shared::mcp::upstream::http::is_loopback;
use napbox_shared::task;
use rustls::crypto::CryptoProvider;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Below the five seconds of Node and uvicorn: a call sent as the server closes the connection has an unknown outcome.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// Made on first use, because reading the system's roots takes longer than all of napbox's start.
pub async fn client_for(url: &Uri) -> reqwest::Result<&'static reqwest::Client> {
    static CLIENTS: [[OnceLock<reqwest::Client>; 2]; 2] = [const { [const { OnceLock::new() }; 2] }; 2];
    let is_direct = is_loopback(url);
    let is_tls = url.scheme_str() == Some("https");
    let slot = &CLIENTS[usize::from(is_direct)][usize::from(is_tls)];
    if let Some(client) = slot.get() {
        return Ok(client);
    }
    let building = task::spawn_blocking(move || {
        choose_tls_provider();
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

/// To be called before any TLS client is made. A program that has chosen its own provider keeps that.
pub fn choose_tls_provider() {
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds with a C compiler alone")]
    rustls::crypto::ring::default_provider().install_default().ok();
}

pub fn tls_provider() -> Arc<CryptoProvider> {
    choose_tls_provider();
    CryptoProvider::get_default().expect("one has just been chosen").clone()
}

pub fn root_cause<'e>(error: &'e (dyn Error + 'static)) -> &'e (dyn Error + 'static) {
    // An I/O error skips what it wraps when asked for its source.
    let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    wrapped.map(|inner| inner as &dyn Error).or_else(|| error.source()).map_or(error, root_cause)
}
