//! A tool's entry in `tools/list`: the schema of its arguments, and annotations for its side effects.

use parking_lot::Mutex;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use std::any::TypeId;
use std::collections::BTreeMap;

/// A struct with a tool's arguments.
pub trait Parameters: DeserializeOwned + JsonSchema + Send + 'static {}

impl<T: DeserializeOwned + JsonSchema + Send + 'static> Parameters for T {}

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Reads,
    /// Read-only, but queries MCP servers, which may be external.
    AsksServers,
    /// Not destructive.
    Adds,
    /// Like `Adds`, and idempotent.
    Registers,
    Changes,
    /// Like `Changes`, and idempotent.
    Replaces,
    RunsCode,
}

impl Effect {
    pub fn annotations(self) -> Value {
        let reads = matches!(self, Self::Reads | Self::AsksServers);
        json!({
            "readOnlyHint": reads,
            "destructiveHint": matches!(self, Self::Changes | Self::Replaces | Self::RunsCode),
            "idempotentHint": reads || matches!(self, Self::Registers | Self::Replaces),
            "openWorldHint": matches!(self, Self::AsksServers | Self::RunsCode),
        })
    }
}

/// The full schema, including the aliases, hidden arguments and formats that only the parser needs.
pub(super) fn whole_schema<T: Parameters>() -> &'static Value {
    static SCHEMAS: Mutex<BTreeMap<TypeId, &'static Value>> = Mutex::new(BTreeMap::new());
    SCHEMAS.lock().entry(TypeId::of::<T>()).or_insert_with(|| {
        let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
        let generator = settings.with_transform(RecursiveTransform(simplify)).into_generator();
        Box::leak(Box::new(generator.into_root_schema_for::<T>().to_value()))
    })
}

/// The schema that a model sees. Its `description` is the tool's description.
pub fn listed_schema<T: Parameters>() -> Value {
    let whole = whole_schema::<T>();
    let mut properties = whole["properties"].as_object().cloned().unwrap_or_default();
    properties.retain(|_, property| property["hidden"] != true);
    for property in properties.values_mut().filter_map(Value::as_object_mut) {
        property.retain(|key, _| key != "aliases" && key != "format");
    }
    let mut listed = json!({ "type": "object", "properties": properties });
    for key in ["required", "description"].into_iter().filter(|key| !whole[key].is_null()) {
        listed[key] = whole[key].clone();
    }
    listed
}

/// For a tool whose arguments depend on its action: adds to `first` the properties that only `others` have.
pub fn merge_schemas(mut first: Value, others: &[Value]) -> Value {
    for (name, property) in others.iter().filter_map(|other| other["properties"].as_object()).flatten() {
        if first["properties"][name].is_null() {
            first["properties"][name] = property.clone();
        }
    }
    first
}

/// Drops `null` types and defaults: they cost tokens in every conversation, and some model APIs reject union types.
fn simplify(schema: &mut Schema) {
    let Some(fields): Option<&mut Map<_, _>> = schema.as_object_mut() else { return };
    fields.retain(|key, value| key != "default" && !(key == "additionalProperties" && value.is_boolean()));
    if let Some(Value::Array(types)) = fields.get("type").cloned() {
        fields["type"] = types[0].clone();
    }
    if let Some(Value::Array(choices)) = fields.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::String(description)) = fields.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}
