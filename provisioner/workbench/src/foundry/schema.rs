//! A tool's JSON Schema.

use anyhow::Result;
use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use serde_json::Value;

use crate::refusal::{Code, refuse};

const LOCATION: &str = "urn:input_schema";
const MAX_BYTES: usize = 16 << 10;
/// With references inside references, a small schema could take for ever to apply.
const MAX_STEPS: usize = 10_000;

pub struct Schema(Schemas, SchemaIndex);

impl Schema {
    pub fn new(schema: &Value) -> Result<Self> {
        if schema["type"] != "object" {
            refuse!(InvalidManifest, "`input_schema` must have \"type\": \"object\"");
        }
        if schema.to_string().len() > MAX_BYTES {
            refuse!(InvalidManifest, "`input_schema` is over {MAX_BYTES} bytes; shorten it");
        }
        check_refs(schema, schema, 0, &mut { MAX_STEPS })?;
        let mut compiler = Compiler::new();
        let mut schemas = Schemas::new();
        // The default would read this host's files.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let invalid = |error| Code::InvalidManifest.error(format!("`input_schema` is no JSON Schema: {error:#}"));
        compiler.add_resource(LOCATION, schema.clone()).map_err(invalid)?;
        let index = compiler.compile(LOCATION, &mut schemas).map_err(invalid)?;
        Ok(Self(schemas, index))
    }

    pub fn check(&self, arguments: &Value) -> Result<()> {
        self.0.validate(arguments, self.1).map_err(|error| {
            let faults: Vec<String> =
                error.to_string().lines().skip(1).take(20).map(|line| format!("{line:.300}")).collect();
            Code::InvalidArgument.error(format!("the arguments do not fit the tool's schema:\n{}", faults.join("\n")))
        })
    }
}

/// Follows each `$ref`, and refuses those that are external, cyclic or expand too far.
fn check_refs(whole: &Value, part: &Value, depth: usize, steps: &mut usize) -> Result<()> {
    if *steps == 0 || depth > 64 {
        refuse!(
            InvalidManifest,
            "`input_schema` refers to itself, or is too deep with its `$ref`s written out; simplify it"
        );
    }
    *steps -= 1;
    for item in part.as_array().into_iter().flatten() {
        check_refs(whole, item, depth + 1, steps)?;
    }
    for (key, value) in part.as_object().into_iter().flatten() {
        let inner = match (key.as_str(), value.as_str()) {
            ("$ref", Some(target)) if !target.contains('%') => {
                target.strip_prefix('#').and_then(|at| whole.pointer(at))
            }
            ("$ref" | "$dynamicRef" | "$recursiveRef", Some(_)) => None,
            ("$id", Some(_)) if depth > 0 => None,
            _ => Some(value),
        };
        match inner {
            Some(inner) => check_refs(whole, inner, depth + 1, steps)?,
            None => refuse!(
                InvalidManifest,
                "`input_schema` has `{key}`: {value}; only a `$ref` such as \"#/$defs/name\" is taken"
            ),
        }
    }
    Ok(())
}
