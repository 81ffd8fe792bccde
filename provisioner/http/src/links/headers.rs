//! Which headers pass between a link's client and the server in the sandbox.

use http::header::{
    AsHeaderName, CONNECTION, CONTENT_SECURITY_POLICY, COOKIE, HOST, LOCATION, ORIGIN, REFERER, REFERRER_POLICY,
    SET_COOKIE, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue};
use napbox_workspace::{links, tokens};

use super::admission::Visit;

/// These lists hold the starts of names. The first are about one connection.
const OF_A_HOP: &[&str] = &["connection", "keep-alive", "proxy-", "trailer", "upgrade"];
/// They would name a host that differs from `Host`.
const OF_A_PROXY: &[&str] = &["forwarded", "x-forwarded-"];
/// They bind the browser for other links or for the whole domain, or steer a proxy in front.
#[rustfmt::skip]
const BEYOND_THE_LINK: &[&str] = &[
    "alt-svc", "clear-site-data", "nel", "report-to", "reporting-endpoints", "strict-transport-security", "x-accel-",
    "x-sendfile",
];

/// Empty if it is absent or not ASCII.
pub fn text(headers: &HeaderMap, name: impl AsHeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Each as `name=value`.
pub fn cookies(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(COOKIE).into_iter().filter_map(|line| str::from_utf8(line.as_bytes()).ok());
    lines.flat_map(|line| line.split(';')).map(str::trim)
}

/// The server sees a browser at its own `localhost`, which every dev server lets in, and none of napbox's secrets.
pub fn for_sandbox(headers: &mut HeaderMap, visit: &Visit, port: u16, token: Option<&str>) {
    let has_secret = |value: &str| [links::PREFIX, tokens::PREFIX].iter().any(|start| value.contains(start));
    // The shared origin's host has the cookies of other links, and of every other program there.
    let own_cookies = cookies(headers).filter(|cookie| visit.own_origin.is_some() && !has_secret(cookie));
    let own_cookies = own_cookies.collect::<Vec<_>>().join("; ");
    let inside = |name| {
        let shared = format!("http://{}", text(headers, HOST));
        let rest = path_after(text(headers, name), visit.own_origin.as_ref().unwrap_or(&shared))?;
        Some(format!("http://localhost:{port}{rest}"))
    };
    let (origin, referer) = (inside(ORIGIN), inside(REFERER));
    let upgrade = text(headers, UPGRADE).to_owned();

    headers.remove(COOKIE);
    headers.remove(REFERER);
    set(headers, COOKIE, Some(own_cookies).filter(|line| !line.is_empty()));
    set(headers, ORIGIN, origin);
    set(headers, REFERER, referer);
    retain(headers, |name, value| {
        let has_token = token.is_some_and(|token| value.ends_with(&format!(" {token}")) && name == "authorization");
        !is_among(OF_A_HOP, name) && !is_among(OF_A_PROXY, name) && !has_secret(value) && !has_token
    });
    set(headers, HOST, Some(format!("localhost:{port}")));
    // Other protocols, such as h2c, would carry requests past these rules.
    let is_websocket = upgrade.eq_ignore_ascii_case("websocket");
    set(headers, CONNECTION, Some(if is_websocket { "Upgrade" } else { "close" }.into()));
    set(headers, UPGRADE, is_websocket.then_some(upgrade));
}

pub fn for_client(headers: &mut HeaderMap, visit: &Visit, port: u16, is_upgrade: bool) {
    let set_cookies = headers.get_all(SET_COOKIE).into_iter().filter(|_| visit.own_origin.is_some());
    let set_cookies: Vec<_> = set_cookies.filter_map(for_this_host).collect();
    retain(headers, |name, _| !is_among(OF_A_HOP, name) && !is_among(BEYOND_THE_LINK, name) && name != SET_COOKIE);
    set_cookies.into_iter().for_each(|cookie| _ = headers.append(SET_COOKIE, cookie));

    let location = text(headers, LOCATION);
    let mut inside = ["localhost", "127.0.0.1"].iter().map(|host| format!("http://{host}:{port}"));
    let path = inside.find_map(|origin| path_after(location, &origin)).unwrap_or(location);
    if path.starts_with('/') && !path.starts_with("//") {
        let start = visit.secret.as_ref().map(|secret| format!("/{secret}")).unwrap_or_default();
        set(headers, LOCATION, Some(format!("{start}{path}")));
    }
    if visit.own_origin.is_some() && visit.secret.is_none() {
        headers.insert(REFERRER_POLICY, HeaderValue::from_static("same-origin"));
        // The page must not steer the window that opened it.
        headers.insert("cross-origin-opener-policy", HeaderValue::from_static("same-origin-allow-popups"));
    } else {
        headers.remove(REFERRER_POLICY);
        headers.append(CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox; default-src 'none'"));
    }
    if is_upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// Without its `Domain`, which would send it to other links too.
fn for_this_host(cookie: &HeaderValue) -> Option<HeaderValue> {
    let is_domain = |part: &str| part.split('=').next().is_some_and(|name| name.trim().eq_ignore_ascii_case("domain"));
    let parts = str::from_utf8(cookie.as_bytes()).ok()?.split(';').enumerate();
    let kept: Vec<_> = parts.filter(|(place, part)| *place == 0 || !is_domain(part)).map(|(_, part)| part).collect();
    kept.join(";").try_into().ok()
}

fn path_after<'a>(url: &'a str, origin: &str) -> Option<&'a str> {
    url.strip_prefix(origin).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn is_among(starts: &[&str], name: &HeaderName) -> bool {
    starts.iter().any(|start| name.as_str().starts_with(start))
}

fn retain(headers: &mut HeaderMap, keeps: impl Fn(&HeaderName, &str) -> bool) {
    let kept = headers.iter().filter(|(name, value)| keeps(name, &String::from_utf8_lossy(value.as_bytes())));
    *headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
}

fn set(headers: &mut HeaderMap, name: HeaderName, value: Option<String>) {
    if let Some(value) = value.and_then(|value| value.try_into().ok()) {
        headers.insert(name, value);
    }
}
