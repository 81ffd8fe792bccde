//! Reads YAML mappings: the only module that knows the parser.

use serde_json::{Map, Value};
use serde_saphyr::DuplicateKeyPolicy;

pub type Fields = Map<String, Value>;

/// The fields of `text`, or the parser's complaint. A repeated key is an error.
pub fn parse(text: &str) -> Result<Fields, String> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::Error,
        strict_booleans: true,
        with_snippet: false,
        budget: serde_saphyr::budget! { max_nodes: 20_000, max_total_scalar_bytes: 1 << 20 },
    };
    match serde_saphyr::from_str_with_options(text, options) {
        Ok(Value::Object(fields)) => Ok(fields),
        Ok(Value::Null) => Ok(Fields::new()),
        Ok(_) => Err("it is not a list of `key: value` lines".into()),
        Err(error) => Err(error.to_string()),
    }
}
