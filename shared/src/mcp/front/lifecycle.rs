//! The rules of a connection itself: the handshake, and the metadata that a modern request has in its place.

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::{Session, Welcome};
use crate::json;
use crate::mcp::rpc::MAX_FIELD_BYTES;
use crate::mcp::{Client, LEGACY_VERSION, MODERN_VERSION, RawObject, RpcError, VERSIONS, meta, method, tasks};

const MAX_META_BYTES: usize = 1 << 20;
/// Capabilities are kept, parsed, for as long as their session.
const MAX_CAPABILITY_VALUES: usize = 1_000;

/// The `_meta` of a request, which is copied on its way. Fails if that or the client's capabilities are too large.
pub(super) fn bounded_metadata(method: &str, params: &RawObject) -> Result<RawObject, RpcError> {
    let too_large = |what, limit| RpcError::invalid_params(format!("{what} over the limit of {limit}; send less"));
    let text = params.raw("_meta").map_or("", RawValue::get);
    if text.len() > MAX_META_BYTES || json::check_count(text.as_bytes(), json::MAX_VALUES).is_err() {
        let limit = format!("{} MiB or {} values", MAX_META_BYTES >> 20, json::MAX_VALUES);
        return Err(too_large("the request's `_meta` is", limit));
    }
    let given = params.meta();
    let declared =
        if method == method::INITIALIZE { params.raw("capabilities") } else { given.raw(meta::CAPABILITIES) };
    let declared = declared.map_or("", RawValue::get);
    if declared.len() > MAX_FIELD_BYTES || json::check_count(declared.as_bytes(), MAX_CAPABILITY_VALUES).is_err() {
        let limit = format!("{} KiB or {MAX_CAPABILITY_VALUES} values", MAX_FIELD_BYTES >> 10);
        return Err(too_large("the client's capabilities are", limit));
    }
    Ok(given)
}

/// Checks the `_meta` of any request but `initialize`. Returns whether the modern era's rules apply to it.
pub(super) fn check_metadata(method: &str, given: &RawObject, has_handshake: bool) -> Result<bool, RpcError> {
    let version = given.get::<String>(meta::VERSION);
    if let Some(version) = version.as_deref().filter(|version| !VERSIONS.contains(version)) {
        let data = to_raw_value(&json!({ "requested": version, "supported": VERSIONS })).ok();
        return Err(RpcError { data, ..RpcError::new(RpcError::UNSUPPORTED_VERSION, "Unsupported protocol version") });
    }
    let is_modern = match &version {
        _ if method == method::DISCOVER => true,
        Some(version) => version.as_str() >= MODERN_VERSION,
        // A ping may precede the handshake.
        None => !has_handshake && method != method::PING,
    };
    let has_capabilities = given.raw(meta::CAPABILITIES).is_some_and(|value| value.get().starts_with('{'));
    match (version.is_some(), has_capabilities) {
        (false, _) if is_modern => Err(lacks_metadata(meta::VERSION)),
        (_, false) if is_modern => Err(lacks_metadata(meta::CAPABILITIES)),
        _ => Ok(is_modern),
    }
}

pub fn lacks_metadata(key: &str) -> RpcError {
    RpcError::invalid_params(format!(
        "the request's `_meta` has no valid `{key}`; give it as {MODERN_VERSION} asks, or begin with `initialize`"
    ))
}

pub(super) async fn initialize(session: &Session, params: &RawObject) -> Result<RawObject, RpcError> {
    let proposed = (params.get::<String>("protocolVersion")).ok_or_else(|| {
        RpcError::invalid_params(format!("`initialize` needs a `protocolVersion`, such as \"{LEGACY_VERSION}\""))
    })?;
    let is_usable = VERSIONS.contains(&proposed.as_str()) && proposed.as_str() < MODERN_VERSION;
    let version = if is_usable { &proposed } else { LEGACY_VERSION };
    let client = Client::new(version, params.get("capabilities").unwrap_or_default());
    let (result, server) = introduce(session, &client).await;
    session.client.get_or_init(|| client);
    Ok(result.with("protocolVersion", version).with("serverInfo", &server))
}

pub(super) async fn discover(session: &Session, given: &RawObject) -> RawObject {
    let client = Client::new(MODERN_VERSION, given.get(meta::CAPABILITIES).unwrap_or_default());
    let (result, server) = introduce(session, &client).await;
    (result.with("resultType", "complete").with("supportedVersions", &VERSIONS))
        .with("ttlMs", &0)
        .with("cacheScope", "private")
        .with("_meta", &json!({ "io.modelcontextprotocol/serverInfo": server }))
}

/// The fields that both eras' introductions share, and the server's name and version.
async fn introduce(session: &Session, client: &Client) -> (RawObject, Value) {
    let Welcome { name, instructions, mut capabilities } = session.handler.welcome(client).await;
    tasks::advertise(&mut capabilities, client);
    let mut result = RawObject::default().with("capabilities", &capabilities);
    if !instructions.is_empty() {
        result.set("instructions", &instructions);
    }
    (result, json!({ "name": name, "version": env!("CARGO_PKG_VERSION") }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(method: &str, version: Option<&str>, capabilities: Value, has_handshake: bool) -> Result<bool, i64> {
        let given = RawObject::of(&json!({ meta::VERSION: version, meta::CAPABILITIES: capabilities }));
        check_metadata(method, &given, has_handshake).map_err(|error| error.code)
    }

    #[test]
    fn only_a_handshake_spares_a_request_its_metadata() {
        assert_eq!(check(method::CALL_TOOL, None, Value::Null, true), Ok(false));
        assert_eq!(check(method::CALL_TOOL, Some(LEGACY_VERSION), Value::Null, true), Ok(false));
        assert_eq!(check(method::CALL_TOOL, None, json!({}), false), Err(RpcError::INVALID_PARAMS));
        assert_eq!(check(method::PING, None, Value::Null, false), Ok(false));
    }

    #[test]
    fn a_modern_request_needs_both_keys_even_after_a_handshake() {
        for has_handshake in [false, true] {
            assert_eq!(check(method::CALL_TOOL, Some(MODERN_VERSION), json!({}), has_handshake), Ok(true));
            for malformed in [Value::Null, json!([]), json!("all")] {
                let checked = check(method::CALL_TOOL, Some(MODERN_VERSION), malformed, has_handshake);
                assert_eq!(checked, Err(RpcError::INVALID_PARAMS));
            }
            assert_eq!(check(method::DISCOVER, None, json!({}), has_handshake), Err(RpcError::INVALID_PARAMS));
        }
    }

    #[test]
    fn an_unknown_revision_is_refused_with_the_known_ones() {
        let given = RawObject::default().with(meta::VERSION, "2099-01-01");
        let error = check_metadata(method::CALL_TOOL, &given, true).unwrap_err();
        let data: Value = serde_json::from_str(error.data.unwrap().get()).unwrap();
        assert_eq!((error.code, &data["requested"]), (RpcError::UNSUPPORTED_VERSION, &json!("2099-01-01")));
        assert_eq!(data["supported"].as_array().unwrap().last().unwrap(), MODERN_VERSION);
    }
}
