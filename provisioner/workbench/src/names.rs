//! Names and paths, checked once where they enter.

use std::fmt;
use std::ops::Deref;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Error, Result};
use napbox_base::first_chars;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::refusal::refuse;

/// What a published tool's name starts with.
pub const TOOL_PREFIX: &str = "custom_";
pub const MAX_DEPTH: usize = 64;

macro_rules! checked {
    ($(#[$doc:meta])* $type:ident, $check:ident) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        #[serde(try_from = "String")]
        #[schemars(description = "")]
        pub struct $type(String);

        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                $check(text).map(Self)
            }
        }

        impl TryFrom<String> for $type {
            type Error = Error;

            fn try_from(text: String) -> Result<Self> {
                text.parse()
            }
        }

        impl Deref for $type {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<Path> for $type {
            fn as_ref(&self) -> &Path {
                self.0.as_ref()
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(&self.0)
            }
        }
    };
}

checked!(ProjectName, project_name);
checked!(
    /// Without [`TOOL_PREFIX`].
    ToolName,
    tool_name
);
checked!(RunId, run_id);
checked!(
    /// Plain names with `/` between them, at least one.
    InnerPath,
    inner_path
);

impl ToolName {
    pub fn published(&self) -> String {
        format!("{TOOL_PREFIX}{self}")
    }
}

impl InnerPath {
    /// For an argument that may also name the project's root, which gives `None`.
    pub fn parse_unless_root(text: Option<&str>) -> Result<Option<Self>> {
        text.filter(|text| !["", ".", "./"].contains(text)).map(str::parse).transpose()
    }
}

fn is_word(text: &str, longest: usize, marks: &str) -> bool {
    (1..=longest).contains(&text.len())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || marks.contains(letter))
}

fn shown(text: &str) -> String {
    first_chars(text, 100)
}

fn project_name(text: &str) -> Result<String> {
    if !is_word(text, 80, "._-") || text.starts_with('.') {
        refuse!(
            InvalidArgument,
            "{:?} is not a project's name; use 1 to 80 ASCII letters, digits and `._-`, not starting with a dot",
            shown(text)
        );
    }
    Ok(text.into())
}

fn tool_name(text: &str) -> Result<String> {
    let name = text.strip_prefix(TOOL_PREFIX).or_else(|| text.strip_prefix("custom.")).unwrap_or(text);
    // Two underscores mark a server's tool, and a second prefix would be stripped when the name is next read.
    if !is_word(name, 48, "_-") || name.starts_with('_') || name.contains("__") || name.starts_with(TOOL_PREFIX) {
        refuse!(
            InvalidArgument,
            "{:?} is not a tool's name; use 1 to 48 ASCII letters and digits, with `-` or a single `_` between them",
            shown(text)
        );
    }
    Ok(name.into())
}

fn run_id(text: &str) -> Result<String> {
    if !is_word(text, 64, "-") {
        refuse!(InvalidArgument, "{:?} is not a run's id; code_run_info lists them", shown(text));
    }
    Ok(text.into())
}

fn inner_path(text: &str) -> Result<String> {
    let names: Vec<&str> = text.split('/').filter(|name| !["", "."].contains(name)).collect();
    let fault = if text.starts_with('/') || names.contains(&"..") {
        "leaves the project; give one from its top, without `..`"
    } else if names.is_empty() {
        "names nothing in the project; give one such as `src/main.py`"
    } else if text.contains('\0') {
        "holds a NUL, which no path can"
    } else if text.len() > 4095 || names.len() >= MAX_DEPTH || names.iter().any(|name| name.len() > 255) {
        "is too long; keep to 4,095 bytes and 63 names of 255 bytes each"
    } else {
        return Ok(names.join("/"));
    };
    refuse!(InvalidArgument, "the path {:?} {fault}", shown(text))
}
