//! What a request's headers must say, and that they agree with its body.

use http::header::ACCEPT;
use http::{HeaderMap, HeaderName, StatusCode};
use napbox_shared::mcp::front::lacks_metadata;
use napbox_shared::mcp::headers::{METHOD, MISMATCH, SESSION, VERSION};
use napbox_shared::mcp::{MODERN_VERSION, RawObject, RpcError, VERSIONS, meta, method};

use crate::Refusal;

pub fn declares_modern(headers: &HeaderMap) -> bool {
    // Revisions are dates, so they sort as text.
    headers.get(VERSION).is_some_and(|version| *version >= *MODERN_VERSION)
}

pub fn check(headers: &HeaderMap, method: &str, params: &RawObject) -> Result<(), Refusal> {
    if !accepts(headers, "application/json") || !accepts(headers, "text/event-stream") {
        let why = "send the message with `Accept: application/json, text/event-stream`, since the answer may be either";
        return Err(Refusal::new(StatusCode::NOT_ACCEPTABLE, why));
    }
    check_version(headers, method, params).map_err(|error| Refusal::with_error(StatusCode::BAD_REQUEST, error))
}

pub fn check_known_version(headers: &HeaderMap) -> Result<(), RpcError> {
    match headers.get(VERSION).filter(|version| !VERSIONS.iter().any(|known| version == known)) {
        Some(version) => {
            Err(invalid(format!("MCP-Protocol-Version {version:?} is not one of {}", VERSIONS.join(", "))))
        }
        None => Ok(()),
    }
}

fn accepts(headers: &HeaderMap, kind: &str) -> bool {
    let lists = headers.get_all(ACCEPT).iter().filter_map(|list| list.to_str().ok());
    let mut ranges = lists.flat_map(|list| list.split(',')).filter_map(|range| range.split(';').next()).map(str::trim);
    !headers.contains_key(ACCEPT) || ranges.any(|range| range == "*/*" || range.eq_ignore_ascii_case(kind))
}

fn check_version(headers: &HeaderMap, method: &str, params: &RawObject) -> Result<(), RpcError> {
    if let Some(name) = [VERSION, SESSION].iter().find(|name| headers.get_all(*name).iter().nth(1).is_some()) {
        return Err(mismatch(name, "is given more than once"));
    }
    if method == method::INITIALIZE {
        return check_handshake(headers, params);
    }
    match (headers.get(VERSION), params.meta().get::<String>(meta::VERSION)) {
        (None, Some(_)) => Err(mismatch(&VERSION, "is missing")),
        (Some(in_header), Some(in_body)) if *in_header != in_body => Err(mismatch(&VERSION, "does not match the body")),
        // The session refuses an unknown one, with the list that a modern client chooses from.
        (_, Some(_)) => Ok(()),
        (_, None) => {
            check_known_version(headers)?;
            if declares_modern(headers) { Err(lacks_metadata(meta::VERSION)) } else { Ok(()) }
        }
    }
}

/// An unknown revision is only a proposal here.
fn check_handshake(headers: &HeaderMap, params: &RawObject) -> Result<(), RpcError> {
    if let (Some(in_header), Some(in_body)) = (headers.get(VERSION), params.get::<String>("protocolVersion"))
        && *in_header != in_body
    {
        return Err(invalid(format!("MCP-Protocol-Version {in_header:?} is not the `protocolVersion` of the body")));
    }
    if declares_modern(headers) && headers.get_all(METHOD).iter().any(|named| named != method::INITIALIZE) {
        return Err(mismatch(&METHOD, "does not match the body"));
    }
    Ok(())
}

fn mismatch(name: &HeaderName, fault: &str) -> RpcError {
    RpcError::new(MISMATCH, format!("the header {name} {fault}"))
}

fn invalid(why: String) -> RpcError {
    RpcError::new(RpcError::INVALID_REQUEST, why)
}
