//! A request that passes is for its tunnel's host, a value goes only into its headers and query, and no echo shows it.
//!
//! The input's lines are the tunnel, the TLS name, the value, the method with the target, and the headers.
#![no_main]

#[path = "../../provisioner/sandbox/src/network/mask.rs"]
mod mask;
#[path = "../../provisioner/sandbox/src/network/swap.rs"]
mod swap;

use http::{Method, Request};
use napbox_config::destination::{Destination, Host};

const PLACEHOLDER: &str = "napbox_placeholder_0";

libfuzzer_sys::fuzz_target!(|text: &str| {
    let [tunnel, tls_name, value, line, headers] = text.splitn(5, '\n').collect::<Vec<_>>()[..] else { return };
    check_mask(value, headers);
    let Ok(Ok(to)) = tunnel.parse().map(|target| Destination::of_request(&Method::CONNECT, &target)) else { return };
    let Some((method, target)) = line.split_once(' ') else { return };
    let request = Request::builder().method(method).uri(target);
    let headers = headers.lines().filter_map(|line| line.split_once(": "));
    let Ok(request) = headers.fold(request, |request, (name, value)| request.header(name, value)).body(()) else {
        return;
    };
    let mut head = request.into_parts().0;
    let tls_name = Some(tls_name).filter(|name| !name.is_empty());
    if swap::check_names(&mut head, &to, tls_name).is_err() {
        return;
    }
    let before = head.clone();
    let is_mentioned = swap::mentions(&head.uri, &head.headers, PLACEHOLDER);
    if swap::put_in(&mut head, PLACEHOLDER, value).is_err() {
        return assert!(is_mentioned);
    }
    assert!(is_mentioned || (&head.uri, &head.headers) == (&before.uri, &before.headers));
    assert_eq!((head.uri.path(), head.uri.authority(), head.headers.len()), (before.uri.path(), None, before.headers.len()));
    let separators = |query: Option<&str>| query.unwrap_or_default().matches(['&', '=']).count();
    assert_eq!(separators(head.uri.query()), separators(before.uri.query()));
    assert!(head.headers.values().all(|value| !value.as_bytes().iter().any(|byte| b"\r\n\0".contains(byte))));

    let [host] = head.headers.get_all("host").iter().collect::<Vec<_>>()[..] else { panic!("not one Host") };
    let (host, port) = Host::parse_with_port(host.to_str().unwrap()).unwrap();
    assert_eq!(Destination { host, port: port.unwrap_or(443) }, to);
    match &to.host {
        Host::Name(name) => assert!(tls_name.unwrap().trim_end_matches('.').eq_ignore_ascii_case(name)),
        Host::Address(_) => assert_eq!(tls_name, None),
    }
});

/// `around` stands on both sides of an echo, and its bytes also say where the pieces end.
fn check_mask(value: &str, around: &str) {
    let echo = [around, value, around].concat().into_bytes();
    let mut mask = mask::Mask::new([value].into_iter());
    let (mut rest, mut passed) = (&echo[..], Vec::new());
    for size in around.bytes().chain([1]).cycle().map(|byte| usize::from(byte % 16) + 1) {
        let (piece, later) = rest.split_at(size.min(rest.len()));
        passed.extend(mask.feed(piece));
        rest = later;
        if rest.is_empty() {
            break;
        }
    }
    passed.extend(mask.finish());
    assert!(passed.len() == echo.len() && passed.iter().zip(&echo).all(|(new, old)| new == old || *new == b'*'));
    if value.len() >= mask::MIN_VALUE_BYTES && !value.contains('*') {
        assert_eq!(memchr::memmem::find(&passed, value.as_bytes()), None);
    }
}
