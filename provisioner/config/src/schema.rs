//! The file's JSON Schema, generated from [`KEYS`]. It gives each value's usual form; napbox accepts more.

use serde_json::{Value, json};

use crate::KEYS;
use crate::keys::Shape;

pub fn json_schema() -> Value {
    let mut schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "napbox.toml",
        "type": "object",
        "additionalProperties": false,
    });
    for key in KEYS {
        let (tables, name) = key.split();
        let table = tables.split_terminator('.').fold(&mut schema, |outer, name| {
            let inner = &mut outer["properties"][name];
            if inner.is_null() {
                *inner = closed_table(json!({}));
            }
            inner
        });
        table["properties"][name] = described(key.shape, key.meaning);
    }
    schema["definitions"] = definitions();
    schema
}

fn described(shape: Shape, meaning: &str) -> Value {
    let mut schema = match shape {
        // Draft 7 ignores the siblings of a `$ref`.
        Shape::Defined(_) => json!({ "allOf": [schema_of(shape)] }),
        _ => schema_of(shape),
    };
    schema["description"] = meaning.into();
    schema
}

fn schema_of(shape: Shape) -> Value {
    let or_a_variable = |schema| json!({ "anyOf": [schema, schema_of(Shape::Defined("variable"))] });
    match shape {
        Shape::Text | Shape::Path => json!({ "type": "string" }),
        Shape::Switch => json!({ "type": "boolean" }),
        Shape::Number => or_a_variable(json!({ "type": "number", "exclusiveMinimum": 0 })),
        Shape::Count(least, most) => or_a_variable(json!({ "type": "integer", "minimum": least, "maximum": most })),
        Shape::Time => json!({ "type": ["string", "number"], "examples": ["30s", "15m", "1h 30m"] }),
        Shape::Size => json!({ "type": ["string", "number"], "examples": ["50MB", "2GiB"] }),
        Shape::Table => {
            json!({ "type": "object", "additionalProperties": { "type": ["string", "number", "boolean"] } })
        }
        Shape::Tables(name) => json!({ "type": "object", "additionalProperties": schema_of(Shape::Defined(name)) }),
        Shape::Choice(names) => or_a_variable(json!({ "enum": names.split(' ').collect::<Vec<_>>() })),
        Shape::List(item) => json!({ "type": "array", "items": schema_of(*item) }),
        Shape::Defined(name) => json!({ "$ref": format!("#/definitions/{name}") }),
    }
}

fn closed_table(properties: Value) -> Value {
    json!({ "type": "object", "additionalProperties": false, "properties": properties })
}

fn definitions() -> Value {
    let text = schema_of(Shape::Text);
    let table = schema_of(Shape::Table);
    let toleration = json!({
        "key": text, "operator": text, "value": text, "effect": text, "tolerationSeconds": { "type": "integer" },
    });
    let mut volume = closed_table(json!({
        "name": text, "mount_path": text, "sub_path": text, "read_only": schema_of(Shape::Switch),
        "host": text, "pvc": text, "ossfs": table,
    }));
    volume["required"] = json!(["name", "mount_path"]);
    let mut credential = closed_table(json!({
        "value": described(Shape::Text, "${VARIABLE}, or ${secret:NAME} for each workspace's own"),
        "hosts": described(Shape::List(&Shape::Text), "Those that are sent the value, each HOST[:PORT]"),
    }));
    credential["required"] = json!(["value", "hosts"]);
    json!({
        "credential": credential,
        "variable": { "type": "string", "pattern": "\\$\\{.+\\}", "description": "${NAME} or ${NAME:-default}" },
        "servers": { "type": "object", "additionalProperties": server() },
        "resources": closed_table(json!({ "requests": table, "limits": table })),
        "toleration": closed_table(toleration),
        "volume": volume,
    })
}

fn server() -> Value {
    use Shape::{Count, List, Switch, Table, Text, Time};
    let one_of = |names: &[&str], meaning| json!({ "enum": names, "description": meaning });
    closed_table(json!({
        "command": described(Text, "The program to start; no shell is involved"),
        "args": described(List(&Text), "Its arguments"),
        "env": described(Table, "Its variables"),
        "env_file": described(Text, "A file of NAME=value lines, which env overrides"),
        "cwd": described(Text, "The folder to start in"),
        "url": described(Text, "Where to dial"),
        "headers": described(Table, "Sent with each request"),
        "type": one_of(&["stdio", "http", "sse"], "How to talk to it; it can be left out"),
        "oauth": closed_table(json!({
            "client_id": described(Text, "The id of a client that you registered"),
            "client_secret": described(Text, "Its secret"),
            "issuer": described(Text, "The authorization server that it is registered with"),
            "scopes": described(List(&Text), "The scopes to ask for"),
            "callback_port": described(Count(0, 65535), "The port of its registered redirect address"),
        })),
        "location": one_of(&["sandbox", "host"], "By default the sandbox for a command, and the host for a url alone"),
        "reveal_secrets": described(Switch, "Gives a server in the sandbox real values, which the agent can read"),
        "prefix": described(Text, "Tools appear as PREFIX__TOOL; by default the server's name"),
        "discovery": one_of(&["once", "deferred"], "With deferred, the sandbox is never woken in order to list"),
        "enabled_tools": described(List(&Text), "Offer only these; * matches any run of characters"),
        "disabled_tools": described(List(&Text), "Never offer these"),
        "startup_timeout": described(Time, "The limit for starting"),
        "timeout": described(Time, "How long a call may go without progress"),
        "enabled": described(Switch, "false turns the server off"),
    }))
}
