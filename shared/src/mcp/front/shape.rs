//! Adapts an outcome to the client's era, and changes nothing else.

use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::json;
use crate::mcp::router::Kind;
use crate::mcp::{CallError, Outcome, RawObject, RpcError, method};

/// What a client of the modern or the handshake era is told of `outcome`.
pub fn for_era(modern: bool, method: &str, outcome: Outcome) -> Result<RawObject, RpcError> {
    let mut result = match outcome {
        Ok(result) => result,
        Err(CallError::Rpc(error)) if modern && error.code == RpcError::RESOURCE_NOT_FOUND => {
            return Err(RpcError { code: RpcError::INVALID_PARAMS, ..error });
        }
        Err(CallError::Rpc(error)) => return Err(error),
        // As a result, because clients show that to the model, which can then act on it.
        Err(failure) if method == method::CALL_TOOL => {
            let mut result = RawObject::default();
            append_text(&mut result, &failure.to_string());
            result.with("isError", &true)
        }
        Err(failure) => return Err(RpcError::new(RpcError::INTERNAL, failure.to_string())),
    };
    let cacheable =
        Kind::listed_by(method).is_some() || method == method::READ_RESOURCE || method.starts_with("skills/");
    let cacheable = cacheable || method == "resources/directory/read";
    if modern {
        make_modern(&mut result, cacheable);
    } else {
        make_legacy(&mut result, method, cacheable);
    }
    Ok(result)
}

fn make_modern(result: &mut RawObject, cacheable: bool) {
    if result.raw("resultType").is_none() {
        result.set("resultType", "complete");
    }
    if cacheable && result.get::<String>("resultType").as_deref() == Some("complete") {
        for (hint, cautious) in [("ttlMs", json!(0)), ("cacheScope", json!("private"))] {
            if result.raw(hint).is_none() {
                result.set(hint, &cautious);
            }
        }
    }
}

fn make_legacy(result: &mut RawObject, method: &str, cacheable: bool) {
    result.remove("resultType");
    if cacheable {
        result.remove("ttlMs");
        result.remove("cacheScope");
    }
    // That era knows structured output only as an object.
    if method == method::CALL_TOOL
        && result.iter().any(|(key, value)| key == "structuredContent" && !value.get().starts_with('{'))
        && let Some(structured) = result.remove("structuredContent").filter(|value| value.get() != "null")
    {
        keep_as_text(result, &structured);
    }
    if Kind::listed_by(method) == Some(Kind::Tools) {
        let mut tools: Vec<_> = result.objects("tools").collect();
        for tool in &mut tools {
            let kind = tool.object("outputSchema").and_then(|schema| schema.get::<String>("type"));
            if kind.as_deref() != Some("object") {
                tool.remove("outputSchema");
            }
        }
        result.set("tools", &tools);
    }
}

fn keep_as_text(result: &mut RawObject, structured: &RawValue) {
    let parsed = json::parse::<Value>(structured.get()).ok();
    let is_same = |text: String| match &parsed {
        Some(parsed) => json::parse::<Value>(&text).is_ok_and(|text| text == *parsed),
        None => without_spaces(&text).eq(without_spaces(structured.get())),
    };
    if !result.items("content").filter_map(|block| json::text(json::member(block, "text")?)).any(is_same) {
        drop(parsed);
        append_text(result, structured.get());
    }
}

fn without_spaces(json: &str) -> impl Iterator<Item = u8> {
    json.bytes().filter(|byte| !byte.is_ascii_whitespace())
}

pub fn append_text(result: &mut RawObject, text: &str) {
    let block = serde_json::to_string(&TextBlock { r#type: "text", text }).ok();
    result.edit_items("content", |_| true, block.as_deref());
}

#[derive(serde::Serialize)]
struct TextBlock<'a> {
    r#type: &'a str,
    text: &'a str,
}
