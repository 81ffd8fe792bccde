//! Puts a tool's result together from parts.

use serde_json::Value;

/// The object `base` with the fields of `more`.
pub fn merged(mut base: Value, more: Value) -> Value {
    if let (Some(fields), Value::Object(more)) = (base.as_object_mut(), more) {
        fields.extend(more);
    }
    base
}
