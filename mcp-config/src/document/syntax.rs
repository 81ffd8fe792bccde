//! Turns each parser's tree into ours.

use std::path::Path;

use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, ast};
use toml::de::{DeTable, DeValue};

use super::{Invalid, Node, Value};

/// Goes by the extension or, for a name such as `.mcp`, by how the text opens.
pub fn is_toml(path: &Path, text: &str) -> bool {
    match path.extension().map(|extension| extension.to_ascii_lowercase()) {
        Some(extension) if extension == "toml" => true,
        Some(extension) if extension == "json" || extension == "jsonc" => false,
        _ => {
            let start = text.trim_start();
            let inside_bracket = start.strip_prefix('[').unwrap_or(start).trim_start();
            !inside_bracket.starts_with(['{', '/', ']'])
        }
    }
}

pub fn parse_json(path: &Path, text: &str) -> Result<Node, Invalid> {
    // With a comma left out, what was meant is a guess.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options).map_err(|error| {
        let message = format!("this is not valid JSON at column {}: {}", error.column_display(), error.kind());
        syntax_error(path, text, error.line_display(), &message)
    })?;
    let lines = Lines::of(text);
    let value = parsed.value.map_or(Value::Table(Default::default()), |value| from_json(value, &lines));
    Ok(lines.node(0, value))
}

fn from_json(value: ast::Value, lines: &Lines) -> Value {
    match value {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::BooleanLit(flag) => Value::Flag(flag.value),
        ast::Value::NumberLit(number) => Value::Number(number.value.to_owned()),
        ast::Value::StringLit(text) => Value::Text(text.value.into_owned()),
        ast::Value::Array(array) => {
            let items = array.elements.into_iter();
            Value::List(items.map(|item| lines.node(item.start(), from_json(item, lines))).collect())
        }
        ast::Value::Object(object) => {
            let members = object.properties.into_iter().map(|member| {
                (member.name.into_string(), lines.node(member.range.start, from_json(member.value, lines)))
            });
            Value::Table(members.collect())
        }
    }
}

pub fn parse_toml(path: &Path, text: &str) -> Result<Node, Invalid> {
    let lines = Lines::of(text);
    let table = DeTable::parse(text).map_err(|error| {
        // The error's own display quotes the line, which may hold a secret.
        let line = lines.at(error.span().map_or(0, |span| span.start));
        syntax_error(path, text, line, &format!("this is not valid TOML: {}", error.message()))
    })?;
    Ok(lines.node(0, from_toml(DeValue::Table(table.into_inner()), &lines)))
}

fn from_toml(value: DeValue, lines: &Lines) -> Value {
    match value {
        DeValue::Boolean(flag) => Value::Flag(flag),
        DeValue::Integer(number) => Value::Number(number.to_string()),
        DeValue::Float(number) => Value::Number(number.to_string()),
        DeValue::Datetime(time) => Value::Text(time.to_string()),
        DeValue::String(text) => Value::Text(text.into_owned()),
        DeValue::Array(array) => {
            let items = array.into_iter();
            Value::List(items.map(|item| lines.node(item.span().start, from_toml(item.into_inner(), lines))).collect())
        }
        DeValue::Table(table) => {
            let members = table.into_iter().map(|(key, value)| {
                let node = lines.node(key.span().start, from_toml(value.into_inner(), lines));
                (key.into_inner().into_owned(), node)
            });
            Value::Table(members.collect())
        }
    }
}

/// Text pasted from a web page or a chat has characters that are hard to spot, so the error names them.
fn syntax_error(path: &Path, text: &str, line: usize, message: &str) -> Invalid {
    let content = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let hint = if content.trim_start().starts_with("```") {
        "; remove the Markdown fence"
    } else if content.contains(['\u{a0}', '\u{200b}', '\u{202f}']) {
        "; the line has a no-break or zero-width space, so retype its spaces"
    } else if content.contains(['“', '”', '‘', '’']) {
        "; the line has curly quotes, so retype them as straight ones"
    } else {
        ""
    };
    Invalid::at_line(path, line, format!("{message}{hint}"))
}

/// The offsets of a text's line ends.
struct Lines(Vec<usize>);

impl Lines {
    fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(offset, _)| offset).collect())
    }

    fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|end| *end < offset) + 1
    }

    fn node(&self, offset: usize, value: Value) -> Node {
        Node { line: self.at(offset), value }
    }
}
