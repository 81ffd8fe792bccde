//! The allow-list: an HTTP proxy on the host, which a sandbox without a network reaches over the link.
//!
//! The host reads each request, decides, resolves and connects, so a gateway that lies gains nothing.

mod dial;
mod proxy;

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::Context;
use napbox_base::Audit;
use napbox_config::destination::Host;
use napbox_config::{AllowList, Network, SandboxConfig};
use napbox_shared::protocol::{OfferProxy, Request, Settings, Trust};

use crate::sandbox::{Launch, hook};
use proxy::Proxy;

/// On the sandbox's own loopback.
const PROXY_PORT: u16 = 13128;
/// curl reads only the lower case of the first, and some programs read only upper case.
const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
#[rustfmt::skip]
const TRUST_VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO", "DENO_CERT",
];

/// Gives the sandbox a proxy, before anything runs in it, if `options` allow it any host.
pub fn add_proxy(launch: &mut Launch, options: &SandboxConfig, audit: Audit) {
    if options.network == Network::Open || options.allow_hosts.is_empty() {
        return;
    }
    let Settings { env, scratch_dir, .. } = &mut launch.started.settings;
    let mut set = |names: &[&str], value: &str| env.extend(names.iter().map(|name| ((*name).into(), value.into())));
    set(&PROXY_VARIABLES, &format!("http://127.0.0.1:{PROXY_PORT}"));
    set(&["no_proxy", "NO_PROXY"], &own_loopback(&options.allow_hosts));
    // Without it, Node's `fetch` ignores those.
    set(&["NODE_USE_ENV_PROXY"], "1");
    let trust = options.certificates.as_deref().map(|certificates| {
        let path = format!("{scratch_dir}/authorities.pem");
        set(&TRUST_VARIABLES, &path);
        Trust { path, certificates: certificates.into() }
    });

    let allowed = options.allow_hosts.clone();
    let timeout = options.timeout;
    launch.on_ready.push(hook(move |awake| async move {
        let connections = awake.take_connections().context("the sandbox has a proxy already")?;
        tokio::spawn(Proxy::new(allowed, &awake, audit).serve(connections));
        let offer = Request::OfferProxy(OfferProxy { port: PROXY_PORT, trust });
        tokio::time::timeout(timeout, awake.ask::<()>(&offer)).await.context("its gateway did not answer in time")?
    }));
}

/// The loopback names that bypass the proxy. For one that is on the allow-list, the proxy decides by the port.
fn own_loopback(allowed: &AllowList) -> String {
    let names = [
        ("localhost", Host::Name("localhost".into())),
        ("127.0.0.1", Host::Address(Ipv4Addr::LOCALHOST.into())),
        ("::1", Host::Address(Ipv6Addr::LOCALHOST.into())),
    ];
    names.iter().filter(|(_, host)| !allowed.names(host)).map(|(name, _)| *name).collect::<Vec<_>>().join(",")
}
