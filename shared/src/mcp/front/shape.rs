//! Adapts an outcome to the client's era, and changes nothing else.

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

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
            RawObject::of(&json!({ "content": [text_block(&failure.to_string())], "isError": true }))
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
            let kind = tool.get::<RawObject>("outputSchema").and_then(|schema| schema.get::<String>("type"));
            if kind.as_deref() != Some("object") {
                tool.remove("outputSchema");
            }
        }
        result.set("tools", &tools);
    }
}

fn keep_as_text(result: &mut RawObject, structured: &RawValue) {
    let same = |text: &str| serde_json::from_str::<Value>(text).ok() == serde_json::from_str(structured.get()).ok();
    if !result.objects("content").any(|block| block.get::<String>("text").is_some_and(|text| same(&text))) {
        append_text(result, structured.get());
    }
}

pub fn append_text(result: &mut RawObject, text: &str) {
    let mut content = result.items("content");
    content.extend(to_raw_value(&text_block(text)));
    result.set("content", &content);
}

fn text_block(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}
