//! How programs in a sandbox find their proxy: its port, its password, and the variables that name them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper_util::client::proxy::matcher::Matcher;
use napbox_base::Audit;
use napbox_config::destination::Host;
use napbox_config::{AllowList, Network};
use napbox_mcp_config::holds_placeholder;
use napbox_shared::mcp::{ServerDefinition, Transport};
use napbox_shared::protocol::{Request, Settings, Trust};
use napbox_shared::random_token;
use napbox_shared::task;
use tokio::net::TcpListener;

use super::Policy;
use super::dial::{Dialer, Reach};
use super::proxy::{Proxy, SERVER_USER};
use super::tls::Tls;
use crate::backend::layout::HOSTNAME;
use crate::backend::{Backend, Loopback, Spec};
use crate::sandbox::{Awake, Launch, hook};

/// In a network of the sandbox's own.
const PROXY_PORT: u16 = 13128;
/// curl reads only the lower case of some, and some programs read only upper case.
const HTTP_VARIABLES: [&str; 2] = ["http_proxy", "HTTP_PROXY"];
const HTTPS_VARIABLES: [&str; 2] = ["https_proxy", "HTTPS_PROXY"];
const BYPASS_VARIABLES: [&str; 2] = ["no_proxy", "NO_PROXY"];
/// Without it, Node ignores those.
const NODE_SWITCH: [&str; 1] = ["NODE_USE_ENV_PROXY"];
#[rustfmt::skip]
const TRUST_VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO", "DENO_CERT",
];

type Variables = BTreeMap<String, String>;

/// Leads the MCP servers that hold placeholders to the proxy, which then looks into all their connections.
pub struct Entrance {
    tls: Arc<Tls>,
    bundle: String,
    for_servers: Variables,
    timeout: Duration,
}

/// Gives the sandbox a proxy before anything runs in it, unless it has no use for one or no way to it.
pub async fn add_proxy(
    launch: &mut Launch,
    (backend, spec): (&dyn Backend, &Spec),
    policy: Arc<dyn Policy>,
    audit: Audit,
) -> Result<Option<Arc<Entrance>>> {
    let (options, loopback) = (&spec.options, launch.started.instance.loopback());
    let own_proxy = own_proxy(&options.env);
    let has_own_way_out = options.allow_hosts.is_empty() && (own_proxy.is_some() || backend.has_own_allow_list(spec));
    let reach = match loopback {
        Loopback::Host => Reach::Host,
        _ if options.network == Network::Open || has_own_way_out => Reach::Own,
        _ => Reach::Nothing,
    };
    if loopback == Loopback::Missing
        || options.allow_hosts.is_empty() && options.credentials.is_empty() && !policy.can_ask()
    {
        return Ok(None);
    }
    let listener = match loopback {
        Loopback::Host => Some(Ipv4Addr::LOCALHOST),
        Loopback::At(address) => Some(address),
        Loopback::Own | Loopback::Missing => None,
    };
    let listener = match listener {
        Some(address) => Some(TcpListener::bind((address, 0)).await.context("cannot listen for the sandbox's proxy")?),
        None => None,
    };
    let port = listener.as_ref().map_or(Ok(PROXY_PORT), |listener| listener.local_addr().map(|it| it.port()))?;
    // Other users and other sandboxes can connect to the host's loopback.
    let password = listener.is_some().then(random_token);
    let login = password.as_ref().map(|password| format!("sandbox:{password}@")).unwrap_or_default();

    let Settings { env, scratch_dir, proxy_port, .. } = &mut launch.started.settings;
    *proxy_port = listener.is_none().then_some(port);
    let bundle = format!("{scratch_dir}/authorities.pem");
    let has_credentials = !options.credentials.is_empty();
    let is_for_all = reach == Reach::Nothing || has_credentials;
    let allowed = &policy.rules().await.allowed;
    let bypass = match reach {
        Reach::Nothing => own_names(allowed, &launch.started.sandbox_id, loopback),
        // Plain HTTP still goes through the sandbox's own proxy, with that one's exceptions.
        Reach::Host | Reach::Own => {
            BYPASS_VARIABLES.iter().find_map(|name| env.get(*name)).cloned().unwrap_or_default()
        }
    };
    if is_for_all {
        env.extend(proxy_variables(&format!("http://{login}127.0.0.1:{port}"), &bypass, reach));
    }
    // Node 22 warns of it at every start, so a sandbox that may reach nothing yet is spared it.
    env.extend(each(&NODE_SWITCH, "1").filter(|_| is_for_all && !allowed.is_empty()));
    let has_bundle = has_credentials || is_for_all && options.certificates.is_some();
    env.extend(each(&TRUST_VARIABLES, &bundle).filter(|_| has_bundle));
    env.extend(options.credentials.iter().map(|it| (it.placeholder.name.clone(), it.placeholder.text.clone())));
    let url = format!("http://{SERVER_USER}:{}@127.0.0.1:{port}", password.as_deref().unwrap_or("-"));
    let mut for_servers = proxy_variables(&url, &bypass, reach);
    for_servers.extend(each(&TRUST_VARIABLES, &bundle).chain(each(&NODE_SWITCH, "1")));

    let tls = Arc::new(Tls::new(options.certificates.clone()));
    let entrance = Arc::new(Entrance { tls: tls.clone(), bundle, for_servers, timeout: options.timeout });
    let (dialer, this) = (Dialer::new(reach, own_proxy), entrance.clone());
    launch.on_ready.push(hook(move |awake| async move {
        let connections = awake.take_connections().context("the sandbox has a proxy already")?;
        task::spawn(Proxy::new(&awake, policy, dialer, tls, password, audit).serve(connections, listener));
        if has_bundle { this.write_bundle(&awake).await } else { Ok(()) }
    }));
    Ok(Some(entrance))
}

impl Entrance {
    /// The definition that the gateway is to get. It is the same each time, since the gateway knows a server by it.
    pub fn definition_for(&self, definition: &ServerDefinition) -> ServerDefinition {
        let mut definition = definition.clone();
        if let Transport::Stdio(launch) | Transport::Http { launch: Some(launch), .. } = &mut definition.transport
            && holds_placeholder(launch)
        {
            launch.env.extend(self.for_servers.clone());
        }
        definition
    }

    /// Call this before the server starts.
    pub async fn prepare(&self, awake: &Awake, definition: &ServerDefinition) -> Result<()> {
        let Some(launch) = definition.launch().filter(|launch| holds_placeholder(launch)) else { return Ok(()) };
        if let Some(name) = launch.env.keys().find(|name| self.for_servers.contains_key(*name)) {
            tracing::warn!(
                "MCP server `{}` holds a placeholder, so napbox sets its {name}. Name an authority in `ca_file`, and a \
                 proxy in napbox's own HTTPS_PROXY",
                definition.name
            );
        }
        self.write_bundle(awake).await
    }

    async fn write_bundle(&self, awake: &Awake) -> Result<()> {
        let trust = Trust { path: self.bundle.clone(), certificates: self.tls.certificates_for_sandbox()? };
        let writing = tokio::time::timeout(self.timeout, awake.ask(&Request::Trust(trust))).await;
        writing.context("its gateway did not answer in time")?
    }
}

fn each<'a>(names: &'a [&str], value: &'a str) -> impl Iterator<Item = (String, String)> + 'a {
    names.iter().map(move |name| ((*name).into(), value.into()))
}

fn proxy_variables(url: &str, bypass: &str, reach: Reach) -> Variables {
    let mut variables = Variables::from_iter(each(&HTTPS_VARIABLES, url));
    // No key goes over plain HTTP, so a sandbox that has a network keeps that to itself.
    if reach == Reach::Nothing {
        variables.extend(each(&HTTP_VARIABLES, url));
    }
    variables.extend(each(&BYPASS_VARIABLES, bypass));
    // Otherwise git tries first without the password.
    variables.insert("GIT_HTTP_PROXY_AUTHMETHOD".into(), "basic".into());
    variables
}

/// The proxy that the operator has given the sandbox in its `env`.
fn own_proxy(env: &Variables) -> Option<Matcher> {
    let first_of = |names: &[&str]| names.iter().find_map(|name| env.get(*name)).cloned();
    let [http, https, all] =
        [HTTP_VARIABLES, HTTPS_VARIABLES, ["all_proxy", "ALL_PROXY"]].map(|names| first_of(&names));
    (http.is_some() || https.is_some() || all.is_some()).then(|| {
        let builder = Matcher::builder().https(https.or(all).unwrap_or_default());
        builder.no(first_of(&BYPASS_VARIABLES).unwrap_or_default()).build()
    })
}

/// The sandbox's names for itself, which bypass the proxy. For one that is on the allow-list, the proxy decides by the port.
fn own_names(allowed: &AllowList, sandbox_id: &str, loopback: Loopback) -> String {
    let own = match loopback {
        Loopback::At(address) => address.to_string(),
        // A pod's host name is its id.
        _ => format!("{HOSTNAME},{sandbox_id}"),
    };
    let is_listed =
        |name: &str| Host::parse(name).or(Host::parse(&format!("[{name}]"))).is_some_and(|it| allowed.names(&it));
    let names = ["localhost", "127.0.0.1", "::1", "0.0.0.0"].into_iter().filter(|name| !is_listed(name));
    names.chain([own.as_str()]).collect::<Vec<_>>().join(",")
}
