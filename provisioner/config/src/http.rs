//! The `[http]` table.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use http::uri::Authority;
use url::Url;

use crate::{Setting, Sources};

const DEFAULT_MAX_CONNECTIONS: usize = 4096;
/// Above the connection limit, so that a full table always has a session to evict.
const DEFAULT_MAX_SESSIONS: usize = 10_000;
const DEFAULT_SESSION_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const DEFAULT_READ_TIMEOUT: Duration = Duration::from_secs(30);
/// Half of what Docker allows before it kills, which leaves time to stop the sandboxes.
const DEFAULT_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct HttpConfig {
    /// In lower case and without a port; `*.` at the start stands for any subdomain.
    pub allowed_hosts: Vec<String>,
    /// As a browser writes them.
    pub allowed_origins: Vec<String>,
    /// Whether any request makes the workspace that it names, and not only a PUT of that.
    pub creates_on_use: bool,
    pub links_address: Option<SocketAddr>,
    /// An origin, whose host may start with `*.`.
    pub links_url: Option<String>,
    pub max_connections: usize,
    pub max_sessions: usize,
    pub session_timeout: Duration,
    /// For the calls that are running at a stop signal.
    pub shutdown_timeout: Duration,
    /// For a request's headers, and for each pause in its body.
    pub read_timeout: Duration,
}

pub fn read(sources: &Sources) -> Result<HttpConfig> {
    let links_address = sources.read("http.links_address", links_address)?;
    Ok(HttpConfig {
        allowed_hosts: sources.read_each("http.allowed_hosts", host)?,
        allowed_origins: sources.read_each("http.allowed_origins", origin)?,
        creates_on_use: sources.read("http.create_on_use", Setting::flag)?.unwrap_or(true),
        shutdown_timeout: sources.read("http.shutdown_timeout", Setting::duration)?.unwrap_or(DEFAULT_SHUTDOWN_TIMEOUT),
        links_address,
        links_url: sources.read("http.links_url", |setting| links_url(setting, links_address))?,
        max_connections: sources.count("http.max_connections")?.unwrap_or(DEFAULT_MAX_CONNECTIONS),
        max_sessions: sources.count("http.max_sessions")?.unwrap_or(DEFAULT_MAX_SESSIONS),
        session_timeout: sources.read("http.session_timeout", Setting::duration)?.unwrap_or(DEFAULT_SESSION_TIMEOUT),
        read_timeout: sources.read("http.read_timeout", Setting::duration)?.unwrap_or(DEFAULT_READ_TIMEOUT),
    })
}

fn host(setting: &Setting) -> Result<String> {
    let text = setting.text()?.trim().to_ascii_lowercase();
    let (wildcard, name) = text.strip_prefix("*.").map_or(("", &*text), |name| ("*.", name));
    let advice = "write \"mcp.example.com\" or \"*.example.com\"";
    match name.parse::<Authority>() {
        Ok(parsed) if !name.contains(['*', '@']) && !parsed.host().is_empty() => {
            Ok(format!("{wildcard}{}", parsed.host().trim_end_matches('.')))
        }
        _ => Err(setting.error(format!("has {text:?}, which is no host; {advice}"))),
    }
}

fn links_address(setting: &Setting) -> Result<SocketAddr> {
    let address = setting.text()?.trim().parse();
    address.map_err(|_| setting.error("must be an IP address and a port, as in \"127.0.0.1:8081\" or \"0.0.0.0:8081\""))
}

fn links_url(setting: &Setting, address: Option<SocketAddr>) -> Result<String> {
    let is_origin = |url: &Url| {
        let host = url.host_str().unwrap_or_default();
        let name = host.strip_prefix("*.").unwrap_or(host);
        matches!(url.scheme(), "http" | "https") && url.path() == "/" && !name.is_empty() && !name.contains('*')
    };
    let Some(url) = Url::parse(setting.text()?.trim()).ok().filter(is_origin) else {
        return Err(setting.error("must be a URL without a path, as in \"https://*.example.net\""));
    };
    match address {
        Some(address) if address.port() != 0 => Ok(url.origin().ascii_serialization()),
        _ => Err(setting.error("needs a fixed port to lead to; also set `links_address`, as in \"127.0.0.1:8081\"")),
    }
}

fn origin(setting: &Setting) -> Result<String> {
    let text = setting.text()?.trim().to_ascii_lowercase();
    // `Url` drops a default port, as browsers do. Its own `origin` would lose the schemes of extensions and editors.
    let origin = Url::parse(&text).ok().filter(|url| matches!(url.path(), "" | "/")).and_then(|url| {
        let host = url.host_str().filter(|host| !host.contains('*'))?;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        Some(format!("{}://{host}{port}", url.scheme()))
    });
    let advice = "write each site in full and without a path, as \"https://app.example.com\"";
    origin.ok_or_else(|| setting.error(format!("has {text:?}, which is no origin; {advice}")))
}
