//! The OpenAPI document, from the table of routes and their handlers' types.

use std::sync::LazyLock;

use schemars::JsonSchema;
use schemars::generate::{SchemaGenerator, SchemaSettings};
use serde_json::{Map, Value, json};

use super::output::{Reply, reply};
use super::route::{Call, Route, Who};
use super::table;
use crate::Failure;

const JSON: &str = "application/json";

pub async fn get_openapi(_: Call, (): ()) -> Reply<&'static Value> {
    static DOCUMENT: LazyLock<Value> = LazyLock::new(document);
    reply(&*DOCUMENT)
}

/// Requests and responses have separate schemas, since a field with a default is optional only in a request.
struct Schemas {
    requests: SchemaGenerator,
    responses: SchemaGenerator,
}

/// One method of one path, as its handler's types describe it.
pub struct Operation<'a> {
    schemas: &'a mut Schemas,
    parameters: Vec<Value>,
    body: Option<Value>,
    content: Map<String, Value>,
}

impl Operation<'_> {
    pub fn takes_query<T: JsonSchema>(&mut self) {
        let schema = self.schemas.requests.subschema_for::<T>().to_value();
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let mut field = field.as_object().cloned().unwrap_or_default();
            // An optional parameter is left out, and is never null.
            if let Some(Value::Array(types)) = field.get("type").cloned() {
                field["type"] = types[0].clone();
            }
            if let Some(Value::Array(values)) = field.get_mut("enum") {
                values.retain(|value| !value.is_null());
            }
            let description = field.shift_remove("description");
            let mut parameter = json!({ "name": name, "in": "query", "description": description, "schema": field });
            if schema["required"].as_array().is_some_and(|required| required.contains(&json!(name))) {
                parameter["required"] = true.into();
            }
            self.parameters.push(parameter);
        }
    }

    pub fn takes_json<T: JsonSchema>(&mut self, is_required: bool) {
        let schema = self.schemas.requests.subschema_for::<T>();
        self.body = Some(json!({ "required": is_required, "content": { JSON: { "schema": schema } } }));
    }

    pub fn takes_bytes(&mut self) {
        self.body = Some(json!({ "content": { "application/octet-stream": bytes() } }));
    }

    pub fn gives_json<T: JsonSchema>(&mut self) {
        self.content.insert(JSON.into(), json!({ "schema": self.schemas.responses.subschema_for::<T>() }));
    }

    pub fn gives_bytes(&mut self, media_type: &str) {
        self.content.insert(media_type.into(), bytes());
    }
}

fn bytes() -> Value {
    json!({ "schema": { "type": "string", "format": "binary" } })
}

fn document() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let requests = settings.clone().for_deserialize().with(|settings| settings.inline_subschemas = true);
    let mut schemas = Schemas { requests: requests.into(), responses: settings.for_serialize().into() };
    let mut paths = json!({});
    for route in table::routes() {
        paths[&route.path][route.method.as_str().to_ascii_lowercase()] = describe(&route, &mut schemas);
    }
    let failure = json!({ JSON: { "schema": schemas.responses.subschema_for::<Failure>() } });
    let failures =
        FAILURES.iter().map(|(status, why)| (status.to_string(), json!({ "description": why, "content": failure })));
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "napbox",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Workspaces for agents. Each also speaks MCP, at /workspaces/{id}/mcp. A field that a \
                            body's schema lacks is refused, and so is any field where an operation has no body.",
        },
        "paths": paths,
        "components": {
            "schemas": schemas.responses.take_definitions(true),
            "responses": failures.collect::<Map<_, _>>(),
            "securitySchemes": {
                "server": { "type": "http", "scheme": "bearer", "description": "NAPBOX_TOKEN." },
                "workspace": { "type": "http", "scheme": "bearer", "description": "A token for this workspace." },
                "read": { "type": "http", "scheme": "bearer", "description": "One with the scope `read`." },
            },
        },
    })
}

const FAILURES: &[(u16, &str)] = &[
    (400, "The request is wrong."),
    (401, "The token is missing, wrong, expired or revoked."),
    (403, "The token, the Host or the Origin is not allowed here."),
    (404, "What it names is not there."),
    (408, "The body stalled."),
    (409, "It clashes with the present state."),
    (413, "The body, or what it unpacks to, is past a limit."),
    (415, "The body is a form, or has a Content-Encoding."),
    (500, "The host failed, as with a full disk."),
    (503, "A sandbox or a connection is not to be had now."),
];

fn describe(route: &Route, schemas: &mut Schemas) -> Value {
    let names = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let parameters = names.map(path_parameter).collect();
    let mut operation = Operation { schemas, parameters, body: None, content: Map::new() };
    (route.describe)(&mut operation);
    let mut responses = json!({ "200": { "description": "Done.", "content": operation.content } });
    for (status, _) in FAILURES {
        let can_happen = match status {
            401 | 500 => route.who != Who::Anyone,
            404 => route.path.contains('{'),
            409 => route.path.contains('{') || route.method == http::Method::DELETE,
            _ => true,
        };
        if can_happen {
            responses[status.to_string()] = json!({ "$ref": format!("#/components/responses/{status}") });
        }
    }
    let security = match route.who {
        Who::Anyone => json!([]),
        Who::Reader => json!([{ "server": [] }, { "workspace": [] }, { "read": [] }]),
        Who::Agent => json!([{ "server": [] }, { "workspace": [] }]),
        Who::Operator => json!([{ "server": [] }]),
    };
    let mut described = json!({ "operationId": route.name, "summary": route.summary, "security": security });
    described["parameters"] = operation.parameters.into();
    if let Some(body) = operation.body {
        described["requestBody"] = body;
    }
    described["responses"] = responses;
    described
}

fn path_parameter(name: &str) -> Value {
    let mut parameter = json!({ "name": name, "in": "path", "required": true });
    parameter["schema"] = match name {
        "id" => json!({ "type": "string", "pattern": "^[A-Za-z0-9][A-Za-z0-9_.@-]{0,127}$" }),
        _ => json!({ "type": "string", "minLength": 1 }),
    };
    if name == "path" {
        parameter["description"] = "From the workdir, or any absolute path of the sandbox. It may hold slashes.".into();
    }
    parameter
}
