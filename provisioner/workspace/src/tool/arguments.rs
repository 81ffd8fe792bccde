//! Parses a tool's arguments leniently, with aliases and type coercion, and explains those that are invalid.

use anyhow::{Result, anyhow, bail, ensure};
use napbox_base::first_chars;
use napbox_shared::json;
use serde_json::{Map, Value};

use super::schema::{Parameters, whole_schema};

/// The arguments of one call. `null` counts as absent.
pub struct Arguments {
    tool: &'static str,
    unread: Map<String, Value>,
    known: Vec<&'static str>,
}

impl Arguments {
    pub fn new(tool: &'static str, arguments: Map<String, Value>) -> Self {
        Self { tool, unread: arguments, known: Vec::new() }
    }

    /// Rejects unknown arguments, because ignoring one would do something other than what was asked.
    pub fn parse<T: Parameters>(mut self) -> Result<T> {
        let parsed = self.take()?;
        // Other agents' tools take a `description`, and models send it out of habit.
        self.unread.retain(|name, value| name != "description" && !value.is_null());
        let Some(unknown) = self.unread.keys().next() else { return Ok(parsed) };
        if self.known.is_empty() {
            bail!("{} takes no arguments; leave out `{unknown:.80}`", self.tool);
        }
        bail!("{} has no argument `{unknown:.80}`; it takes `{}`", self.tool, self.known.join("`, `"))
    }

    /// Parses the arguments that `T` declares, and leaves the rest unread.
    pub fn take<T: Parameters>(&mut self) -> Result<T> {
        let schema = whole_schema::<T>();
        let mut fields = Map::new();
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            if let Some(value) = self.take_one(name, property)? {
                fields.insert(name.clone(), value);
            } else if schema["required"].as_array().is_some_and(|required| required.iter().any(|it| it == name)) {
                let given = self.unread.keys().take(20).map(|name| format!("`{name:.80}`"));
                let given = given.collect::<Vec<_>>().join(", ");
                let instead = if given.is_empty() { given } else { format!(" (it was given {given})") };
                bail!("{} needs the argument `{name}`, {}{instead}", self.tool, expected(property));
            }
        }
        Ok(serde_json::from_value(fields.into())?)
    }

    /// Like [`parse`](Self::parse), for arguments with validated types or nested objects. `T` must declare its aliases
    /// and deny unknown fields through serde. An error includes the path of the invalid field.
    pub fn parse_nested<T: Parameters>(mut self) -> Result<T> {
        let properties = &whole_schema::<T>()["properties"];
        self.unread.retain(|name, value| !value.is_null() && (name != "description" || !properties[name].is_null()));
        for (name, value) in &mut self.unread {
            let takes_no_text = properties[name]["type"].as_str().is_some_and(|kind| kind != "string");
            if let Some(parsed) = value.as_str().filter(|_| takes_no_text).and_then(|text| json::parse(text).ok()) {
                *value = parsed;
            }
        }
        serde_path_to_error::deserialize(Value::Object(self.unread)).map_err(|error| {
            let at = if error.path().iter().len() == 0 { String::new() } else { format!("`{}`: ", error.path()) };
            anyhow!("{:.1000}", format!("{at}{}", error.inner()))
        })
    }

    /// The unread arguments, for a tool that validates them elsewhere.
    pub fn into_rest(self) -> Map<String, Value> {
        self.unread
    }

    fn take_one(&mut self, name: &'static str, property: &'static Value) -> Result<Option<Value>> {
        self.known.push(name);
        let aliases = property["aliases"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let mut given = [name]
            .into_iter()
            .chain(aliases)
            .filter_map(|spelling| Some((spelling, self.unread.remove(spelling).filter(|value| !value.is_null())?)));
        let Some((spelling, value)) = given.next() else { return Ok(None) };
        if let Some((other, _)) = given.find(|(_, other)| *other != value) {
            bail!("{}: `{spelling}` and `{other}` are the same argument; give one of them", self.tool);
        }
        let value = coerce(property, value).map_err(|value| {
            let shown = first_chars(&value.to_string(), 80);
            anyhow!("{}: `{spelling}` must be {}, not {shown}", self.tool, expected(property))
        })?;
        ensure!(property["format"] != "uint32" || value.as_u64() <= Some(u32::MAX.into()), "`{name}` is too large");
        let has_texts = value.as_array().is_none_or(|items| items.iter().all(Value::is_string));
        ensure!(property["items"]["type"] != "string" || has_texts, "`{name}` must be a list of strings");
        Ok(Some(value))
    }
}

fn expected(property: &Value) -> &'static str {
    match property["type"].as_str() {
        Some("integer") => "a whole number, 0 or more",
        Some("boolean") => "true or false",
        Some("object") => "an object",
        Some("array") => "a list",
        _ => "a string",
    }
}

/// Models send numbers, booleans, objects and lists as text, and a single string in place of a list.
fn coerce(property: &Value, value: Value) -> Result<Value, Value> {
    let as_object = |value: &Value| json::parse(value.as_str()?).ok().map(Value::Object);
    match (property["type"].as_str(), value) {
        (Some("string"), Value::Number(number)) => Ok(number.to_string().into()),
        (Some("integer"), value) => {
            let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
            number.filter(|number| *number >= 0.0 && number.fract() == 0.0).map(|it| (it as u64).into()).ok_or(value)
        }
        (Some("boolean"), value) => {
            value.as_bool().or_else(|| value.as_str()?.to_ascii_lowercase().parse().ok()).map(Value::Bool).ok_or(value)
        }
        (Some("array"), Value::String(text)) => {
            Ok(Value::Array(json::parse(&text).unwrap_or_else(|_| vec![text.into()])))
        }
        (Some("string"), value @ Value::String(_))
        | (Some("array"), value @ Value::Array(_))
        | (Some("object"), value @ Value::Object(_)) => Ok(value),
        (Some("object"), value) => as_object(&value).ok_or(value),
        (Some(_), value) => Err(value),
        (None, value) => Ok(as_object(&value).unwrap_or(value)),
    }
}
