//! The host and port of a proxy request.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use http::{Method, Uri};

const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;

/// A host in canonical form, so that the host that is checked is the host that is dialled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    /// In lower case, without a last dot.
    Name(String),
    Address(IpAddr),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

impl Host {
    /// An IPv6 address is in brackets.
    pub fn parse(text: &str) -> Option<Self> {
        if let Some(inner) = text.strip_prefix('[') {
            return Some(Self::Address(inner.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?.to_canonical()));
        }
        if let Ok(address) = text.parse::<Ipv4Addr>() {
            return Some(Self::Address(address.into()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=MAX_LABEL_BYTES).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // A resolver reads `127.1` and `0x7f000001` as addresses.
        let is_number = |label: &str| label.starts_with("0x") || label.bytes().all(|byte| byte.is_ascii_digit());
        let is_name = name.len() <= MAX_NAME_BYTES
            && name.split('.').all(is_label)
            && !name.rsplit('.').next().is_some_and(is_number);
        is_name.then_some(Self::Name(name))
    }

    /// `HOST` or `HOST:PORT`.
    pub fn parse_with_port(text: &str) -> Option<(Self, Option<u16>)> {
        match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            None => Some((Self::parse(text)?, None)),
            Some((host, digits)) => {
                let port = digits.parse().ok().filter(|port| *port != 0 && !digits.starts_with('+'))?;
                Some((Self::parse(host)?, Some(port)))
            }
        }
    }
}

impl Destination {
    /// Of `CONNECT HOST:PORT`, or of a request for a whole `http://` URL. The error is for the client.
    pub fn of_request(method: &Method, target: &Uri) -> Result<Self, &'static str> {
        if method == Method::TRACE {
            return Err("TRACE is not passed on, since its answer could show the password of the user's own proxy");
        }
        let default_port = match (method == Method::CONNECT, target.scheme_str()) {
            (true, None) => None,
            (false, Some("http")) => Some(80),
            _ => return Err("this is a proxy: send CONNECT HOST:PORT, or a request for a whole http:// URL"),
        };
        // Ignores any userinfo: turning that into a header is the client's job.
        let authority = target.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        let (host, port) = authority
            .and_then(Host::parse_with_port)
            .ok_or("the request names no valid host; give a name or an IP address in its usual form")?;
        Ok(Self { host, port: port.or(default_port).ok_or("CONNECT needs a port; send CONNECT HOST:PORT")? })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => formatter.write_str(name),
            Self::Address(IpAddr::V4(address)) => write!(formatter, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(formatter, "[{address}]"),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}
