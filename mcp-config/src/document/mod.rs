//! A JSON or TOML file as one kind of tree, whose every value knows its line.

mod field;
mod syntax;
mod text;

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

pub(crate) use field::Table;
pub use field::{Field, nearest};
pub use text::decode_text;
use text::read_text;
pub(crate) use text::read_text_and_real_path;

/// What is wrong with a file or a setting: the place, the cause and the fix. It quotes no value that may be a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub(crate) String);

impl Invalid {
    pub(crate) fn in_file(path: &Path, message: impl std::fmt::Display) -> Self {
        Self(format!("{}: {message}", path.display()))
    }

    pub(crate) fn at_line(path: &Path, line: usize, message: impl std::fmt::Display) -> Self {
        Self(format!("{}, line {line}: {message}", path.display()))
    }
}

pub struct Document {
    path: PathBuf,
    root: Node,
}

impl Document {
    /// Reads JSON, with comments and trailing commas, or TOML.
    pub fn read(path: &Path) -> Result<Self, Invalid> {
        let text = read_text(path)?;
        let parse = if syntax::is_toml(path, &text) { syntax::parse_toml } else { syntax::parse_json };
        Ok(Self { root: parse(path, &text)?, path: path.to_owned() })
    }

    /// Reads TOML, whatever the file is called.
    pub fn read_toml(path: &Path) -> Result<Self, Invalid> {
        Self::from_toml(path, &read_text(path)?)
    }

    pub fn from_toml(path: &Path, text: &str) -> Result<Self, Invalid> {
        Ok(Self { root: syntax::parse_toml(path, text)?, path: path.to_owned() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn root(&self) -> Field<'_> {
        Field { file: Some(&self.path), key: String::new(), line: 1, node: &self.root }
    }
}

/// A value and its line. A member of a table has the line of its key.
pub struct Node {
    line: usize,
    value: Value,
}

enum Value {
    Null,
    Flag(bool),
    /// As it was written, so that `1.10` stays `1.10` in an argument.
    Number(String),
    Text(String),
    List(Vec<Node>),
    Table(IndexMap<String, Node>),
}

impl Node {
    /// Text that comes from no file, such as a flag's value.
    pub fn text(text: String) -> Self {
        Self { line: 0, value: Value::Text(text) }
    }

    /// Likewise for a flag that is given many times.
    pub fn list(texts: Vec<String>) -> Self {
        Self { line: 0, value: Value::List(texts.into_iter().map(Self::text).collect()) }
    }

    /// JSON that comes from no file.
    pub fn from_json(text: &str) -> Result<Self, Invalid> {
        syntax::parse_json(Path::new("the entry"), text)
    }

    /// This as a field that errors call `name`.
    pub fn named(&self, name: &str) -> Field<'_> {
        Field { file: None, key: name.to_owned(), line: self.line, node: self }
    }
}
