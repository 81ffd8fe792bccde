//! Checks whom a request is for, and puts a key's value in place of its placeholder in the headers and the query.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use http::header::HOST;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Uri};
use memchr::memmem;
use napbox_config::Destination;
use napbox_config::destination::Host;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const HTTPS_PORT: u16 = 443;
/// Every character that is special in some part of a URL.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Fails unless the tunnel, the TLS name and the request all name `to`. Another name could reach another site at that
/// address. The request is left with a target that is a path.
pub fn check_names(head: &mut Parts, to: &Destination, tls_name: Option<&str>) -> Result<(), &'static str> {
    if [Method::TRACE, Method::CONNECT].contains(&head.method) {
        return Err("its method could show or carry off a key");
    }
    let expected = matches!(to.host, Host::Name(_)).then(|| Some(to.host.clone()));
    if tls_name.map(Host::parse) != expected {
        return Err("its TLS name is not that of its tunnel");
    }
    let names_it = |text: &str| {
        Host::parse_with_port(text).is_some_and(|(host, port)| host == to.host && port.unwrap_or(HTTPS_PORT) == to.port)
    };
    let hosts: Vec<_> = head.headers.get_all(HOST).iter().collect();
    if !matches!(hosts[..], [host] if host.to_str().is_ok_and(names_it))
        || head.uri.authority().is_some_and(|authority| !names_it(authority.as_str()))
    {
        return Err("its `Host` is not that of its tunnel");
    }
    let target = format!("{}{}", head.uri.path(), head.uri.query().map(|it| format!("?{it}")).unwrap_or_default());
    head.uri = target.parse().ok().filter(|_| target.starts_with('/')).ok_or("its target is no path")?;
    Ok(())
}

/// Whether [`put_in`] would find the placeholder.
pub fn mentions(target: &Uri, headers: &HeaderMap, placeholder: &str) -> bool {
    let holds_it = |bytes: &[u8]| memmem::find(bytes, placeholder.as_bytes()).is_some();
    let mut values = headers.iter().filter(|(name, _)| **name != HOST).map(|(_, value)| value);
    target.query().is_some_and(|query| query.contains(placeholder))
        || values.any(|value| holds_it(value.as_bytes()) || decode_basic(value).is_some_and(|it| holds_it(&it)))
}

/// For a request that has passed [`check_names`]. The error never shows the value.
pub fn put_in(head: &mut Parts, placeholder: &str, value: &str) -> Result<(), &'static str> {
    if let Some(query) = head.uri.query().filter(|query| query.contains(placeholder)) {
        let target = format!("{}?{}", head.uri.path(), query.replace(placeholder, &for_query(value)));
        head.uri = target.parse().map_err(|_| "makes the address too long")?;
    }
    for (_, header) in head.headers.iter_mut().filter(|(name, _)| **name != HOST) {
        let replace_in = |bytes: &[u8]| replace(bytes, placeholder.as_bytes(), value.as_bytes());
        let swapped = replace_in(header.as_bytes()).or_else(|| {
            let login = replace_in(&decode_basic(header)?)?;
            Some(format!("Basic {}", STANDARD.encode(login)).into())
        });
        if let Some(swapped) = swapped {
            *header =
                swapped.try_into().map_err(|_| "holds a line break or a control character, which no header can")?;
            header.set_sensitive(true);
        }
    }
    Ok(())
}

/// The `user:password` of Basic authentication.
pub fn decode_basic(header: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, login) = header.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("basic").then(|| STANDARD_PAD_INDIFFERENT.decode(login.trim()).ok())?
}

pub fn for_query(value: &str) -> String {
    utf8_percent_encode(value, ESCAPED).to_string()
}

/// `None` if `old` does not occur.
pub fn replace(bytes: &[u8], old: &[u8], new: &[u8]) -> Option<Vec<u8>> {
    let (mut replaced, mut end) = (Vec::new(), 0);
    for start in memmem::find_iter(bytes, old) {
        replaced.extend([&bytes[end..start], new].concat());
        end = start + old.len();
    }
    (end > 0).then(|| [&replaced, &bytes[end..]].concat())
}
