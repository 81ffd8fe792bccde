//! The HTTP headers of MCP, and how a modern request mirrors parts of its body in them.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{RawObject, RpcError, method, tasks};
use crate::json;

/// The revision in force.
pub const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
/// The session, in the handshake era.
pub const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
/// The request's method, in the modern era.
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
/// The error code for headers that disagree with the body. It goes with status 400.
pub const MISMATCH: i64 = -32020;

const NAME: HeaderName = HeaderName::from_static("mcp-name");
const ANNOTATION: &str = "x-mcp-header";
const ENCODED_START: &str = "=?base64?";
const ENCODED_END: &str = "?=";

/// `Mcp-Method`, `Mcp-Name` and `Mcp-Param-*` for a request. `tool_schema` is the called tool's input schema.
pub fn mirror(method: &str, params: &RawObject, tool_schema: Option<&RawValue>) -> HeaderMap {
    let mirrored = mirrored_values(method, params, tool_schema).into_iter();
    mirrored.filter_map(|(name, value)| Some((name, encode(&value?.text)))).collect()
}

/// Refuses a modern request unless `received` says what [`mirror`] would. [`VERSION`] is the caller's to check.
pub fn check(
    received: &HeaderMap,
    method: &str,
    params: &RawObject,
    tool_schema: Option<&RawValue>,
) -> Result<(), RpcError> {
    for (name, in_body) in mirrored_values(method, params, tool_schema) {
        let values: Vec<_> = received.get_all(&name).iter().map(decode).collect();
        let fault = match (values.as_slice(), in_body) {
            ([], None) => continue,
            ([Some(text)], Some(value)) if value.equals(text) => continue,
            ([], Some(_)) => "is missing",
            ([None], _) => "is neither plain ASCII nor valid `=?base64?...?=`",
            ([_], _) => "does not match the body",
            _ => "is given more than once",
        };
        return Err(RpcError::new(MISMATCH, format!("the header {name} {fault}")));
    }
    Ok(())
}

/// Why a tool with this input schema may not be called over HTTP, if that is so.
pub fn annotation_error(tool_schema: &RawValue) -> Option<String> {
    header_params(tool_schema).err()
}

/// A string, integer or boolean of the body, in header form.
struct Mirrored {
    text: String,
    is_number: bool,
}

impl Mirrored {
    fn of(json: &str) -> Option<Self> {
        let (text, is_number) = match json.as_bytes().first()? {
            b'{' | b'[' => return None,
            b'"' => (json::text(json)?, false),
            b't' | b'f' => (json.into(), false),
            _ => (without_zero_fraction(json).into(), true),
        };
        Some(Self { text, is_number })
    }

    fn equals(&self, header: &str) -> bool {
        self.text == if self.is_number { without_zero_fraction(header) } else { header }
    }
}

fn without_zero_fraction(number: &str) -> &str {
    match number.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
        _ => number,
    }
}

/// Each header that the request can have, and its value if the body gives one.
fn mirrored_values(
    method: &str,
    params: &RawObject,
    tool_schema: Option<&RawValue>,
) -> Vec<(HeaderName, Option<Mirrored>)> {
    let mut values = vec![(METHOD, Some(Mirrored { text: method.into(), is_number: false }))];
    let named_by = match method {
        method::CALL_TOOL | method::GET_PROMPT => "name",
        method::READ_RESOURCE => "uri",
        tasks::GET | tasks::UPDATE | tasks::CANCEL => tasks::ID,
        _ => return values,
    };
    values.push((NAME, params.raw(named_by).and_then(|name| Mirrored::of(name.get()))));
    let header_params = tool_schema.and_then(|schema| header_params(schema).ok()).unwrap_or_default();
    let arguments = params.raw("arguments").map_or("{}", RawValue::get);
    values.extend(header_params.into_iter().map(|param| (param.header, value_at(arguments, &param.path))));
    values
}

fn value_at(arguments: &str, path: &[String]) -> Option<Mirrored> {
    Mirrored::of(path.iter().try_fold(arguments, |object, name| json::member(object, name))?)
}

fn encode(text: &str) -> HeaderValue {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && !(text.starts_with(ENCODED_START) && text.ends_with(ENCODED_END));
    let spelled = match is_plain {
        true => text.to_owned(),
        false => format!("{ENCODED_START}{}{ENCODED_END}", BASE64.encode(text)),
    };
    spelled.try_into().expect("printable ASCII is a header value")
}

fn decode(value: &HeaderValue) -> Option<String> {
    let text = value.to_str().ok()?.trim();
    match text.strip_prefix(ENCODED_START).and_then(|rest| rest.strip_suffix(ENCODED_END)) {
        Some(encoded) => String::from_utf8(BASE64.decode(encoded).ok()?).ok(),
        None => Some(text.into()),
    }
}

/// An argument that a tool wants in a header.
struct HeaderParam {
    header: HeaderName,
    path: Vec<String>,
}

fn header_params(tool_schema: &RawValue) -> Result<Vec<HeaderParam>, String> {
    let mut found = Vec::new();
    if tool_schema.get().contains(ANNOTATION) {
        let schema = json::parse(tool_schema.get()).map_err(|error| error.to_string())?;
        collect_header_params(&schema, Some(&[]), &mut found)?;
    }
    let mut seen = HashSet::new();
    match found.iter().find(|param| !seen.insert(&param.header)) {
        Some(duplicate) => Err(format!("two parameters ask for the header {}", duplicate.header)),
        None => Ok(found),
    }
}

/// `path` is `None` once the way from the root has passed through anything but `properties`.
fn collect_header_params(schema: &Value, path: Option<&[String]>, found: &mut Vec<HeaderParam>) -> Result<(), String> {
    if let Value::Array(schemas) = schema {
        return schemas.iter().try_for_each(|schema| collect_header_params(schema, None, found));
    }
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match keyword.as_str() {
            ANNOTATION => found.push(read_header_param(schema, path)?),
            "const" | "default" | "enum" | "example" | "examples" => {}
            "properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions" => {
                let path = path.filter(|_| keyword == "properties");
                for (name, schema) in value.as_object().into_iter().flatten() {
                    let path = path.map(|path| [path, std::slice::from_ref(name)].concat());
                    collect_header_params(schema, path.as_deref(), found)?;
                }
            }
            _ => collect_header_params(value, None, found)?,
        }
    }
    Ok(())
}

fn read_header_param(schema: &Value, path: Option<&[String]>) -> Result<HeaderParam, String> {
    let fault = |what: &str| format!("`{ANNOTATION}: {}` {what}", schema[ANNOTATION]);
    let path = path.filter(|path| !path.is_empty());
    let path = path.ok_or_else(|| fault("is not on a parameter that `properties` alone leads to"))?;
    let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), |all| all);
    let mut types = types.iter().filter(|kind| *kind != "null").peekable();
    if types.peek().is_none() || !types.all(|kind| matches!(kind.as_str(), Some("string" | "integer" | "boolean"))) {
        return Err(fault("is on a parameter that is no string, integer or boolean"));
    }
    let name = schema[ANNOTATION].as_str().filter(|name| !name.is_empty());
    let header = name.and_then(|name| format!("mcp-param-{name}").parse().ok());
    Ok(HeaderParam { header: header.ok_or_else(|| fault("is no header name"))?, path: path.into() })
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use serde_json::value::to_raw_value;

    use super::*;

    fn schema_of(properties: Value) -> Box<RawValue> {
        to_raw_value(&json!({ "type": "object", "properties": properties })).unwrap()
    }

    #[test]
    fn values_are_spelled_safely_and_read_back() {
        let marked = json!({ "v": { "type": ["string", "null"], ANNOTATION: "V" } });
        let schema = schema_of(json!({ "in": { "properties": marked } }));
        for (value, spelled) in [
            (json!("us west"), Some("us west")),
            (json!(" padded "), Some("=?base64?IHBhZGRlZCA=?=")),
            (json!("line1\nline2"), Some("=?base64?bGluZTEKbGluZTI=?=")),
            (json!("=?base64?literal?="), Some("=?base64?PT9iYXNlNjQ/bGl0ZXJhbD89?=")),
            (json!(42.0), Some("42")),
            (json!(false), Some("false")),
            (json!(null), None),
        ] {
            let params = RawObject::of(&json!({ "name": "é", "arguments": { "in": { "v": value } } }));
            let checked = |headers: &_| check(headers, method::CALL_TOOL, &params, Some(&schema));
            let mut headers = mirror(method::CALL_TOOL, &params, Some(&schema));
            assert_eq!(headers[NAME], "=?base64?w6k=?=");
            assert_eq!(headers.get("mcp-param-v").map(|value| value.to_str().unwrap()), spelled);
            checked(&headers).unwrap();
            headers.insert("mcp-param-v", HeaderValue::from_static("other"));
            assert_eq!(checked(&headers).unwrap_err().code, MISMATCH);
            assert_eq!(checked(&HeaderMap::new()).unwrap_err().code, MISMATCH);
        }
    }

    #[test]
    fn invalid_annotations_are_rejected() {
        let text = |param: &str| json!({ "type": "string", ANNOTATION: param });
        for invalid in [
            json!({ "a": text("") }),
            json!({ "a": text("two words") }),
            json!({ "a": text("Same"), "b": text("same") }),
            json!({ "a": { "type": "number", ANNOTATION: "A" } }),
            json!({ "a": { "type": "null", ANNOTATION: "A" } }),
            json!({ "a": { "items": text("A") } }),
            json!({ "a": { "anyOf": [{ "properties": { "b": text("B") } }] } }),
        ] {
            assert!(annotation_error(&schema_of(invalid.clone())).is_some(), "{invalid}");
        }
        let unannotated = json!({ ANNOTATION: { "type": "object", "default": { ANNOTATION: 1 } } });
        assert_eq!(annotation_error(&schema_of(unannotated)), None);
    }
}
