//! Reads typed values from a tree, with errors that give the file, line and key.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use super::{Invalid, Node, Value};

/// Far beyond any real wait, and small enough to add to a clock.
const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// A value with the file and the key that lead to it.
#[derive(Clone)]
pub struct Field<'a> {
    pub(super) file: Option<&'a Path>,
    pub(super) key: String,
    pub(super) line: usize,
    pub(super) node: &'a Node,
}

impl<'a> Field<'a> {
    /// The keys that lead to it, joined by dots.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// An item of a list, which has no key, under the name that it holds.
    pub(crate) fn called(self, name: &str) -> Self {
        Self { key: if name.is_empty() { "(no name)" } else { name }.to_owned(), ..self }
    }

    /// The same key and line with another value, such as the expanded one.
    pub fn holding(&self, node: &'a Node) -> Self {
        Self { node, ..self.clone() }
    }

    /// An error about this field. `predicate` follows its name: "must be …".
    pub fn invalid(&self, predicate: impl Display) -> Invalid {
        match self.file {
            Some(file) if self.key.is_empty() => Invalid::in_file(file, format!("the file {predicate}")),
            Some(file) => Invalid::at_line(file, self.line, format!("`{}` {predicate}", self.key.escape_debug())),
            None => Invalid(format!("{} {predicate}", self.key)),
        }
    }

    fn must_be(&self, expected: &str) -> Invalid {
        let found = match self.node.value {
            Value::Null => "null",
            Value::Flag(_) => "true or false",
            Value::Number(_) => "a number",
            Value::Text(_) => "a string",
            Value::List(_) => "a list",
            Value::Table(_) => "a table",
        };
        self.invalid(format!("must be {expected}, not {found}"))
    }

    fn is_null(&self) -> bool {
        matches!(self.node.value, Value::Null)
    }

    pub(crate) fn is_list(&self) -> bool {
        matches!(self.node.value, Value::List(_))
    }

    /// The value as JSON. A number becomes its text, which every reader takes for it.
    pub fn to_json(&self) -> serde_json::Value {
        match &self.node.value {
            Value::Null => serde_json::Value::Null,
            Value::Flag(flag) => (*flag).into(),
            Value::Number(text) | Value::Text(text) => text.as_str().into(),
            Value::List(items) => items.iter().map(|node| self.holding(node).to_json()).collect(),
            Value::Table(members) => members.iter().map(|(name, node)| (name, self.holding(node).to_json())).collect(),
        }
    }

    pub fn text(&self) -> Result<&'a str, Invalid> {
        match &self.node.value {
            Value::Text(text) if text.contains('\0') => Err(self.invalid("holds a NUL character; remove it")),
            Value::Text(text) => Ok(text),
            _ => Err(self.must_be("a string in quotes")),
        }
    }

    /// A string, or a number or truth value that was written without its quotes.
    pub fn word(&self) -> Result<&'a str, Invalid> {
        match &self.node.value {
            Value::Flag(flag) => Ok(if *flag { "true" } else { "false" }),
            Value::Number(number) => Ok(number),
            _ => self.text(),
        }
    }

    /// True or false, in any of the usual spellings.
    pub fn flag(&self) -> Result<bool, Invalid> {
        match self.word().unwrap_or_default().trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(self.invalid("must be true or false")),
        }
    }

    /// The value that goes with one of some names, whatever its letter case and dashes.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Invalid> {
        let names = || choices.iter().map(|(name, _)| *name);
        let expected = || format!("one of \"{}\"", names().collect::<Vec<_>>().join("\", \""));
        let given = self.text().map_err(|_| self.must_be(&expected()))?.trim();
        let chosen = choices.iter().find(|(name, _)| same_name(name, given));
        chosen.map(|(_, value)| *value).ok_or_else(|| {
            let hint = nearest(given, names()).map(|name| format!("; did you mean \"{name}\"?"));
            let given: String = given.chars().take(40).collect();
            self.invalid(format!("must be {}, not {given:?}{}", expected(), hint.unwrap_or_default()))
        })
    }

    /// A length of time such as `"90s"` or `"1h 30m"`. `unit_of` gives the unit of a bare number.
    pub fn duration(&self, unit_of: impl Fn(f64) -> Duration) -> Result<Duration, Invalid> {
        let text = self.word().unwrap_or_default().trim();
        let duration = match text.parse::<f64>() {
            Ok(number) => Duration::try_from_secs_f64(number * unit_of(number).as_secs_f64()).ok(),
            // In lower case, since `15M` would be months.
            Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
        };
        duration
            .map(|duration| duration.min(MAX_DURATION))
            .ok_or_else(|| self.invalid("must be a length of time such as \"30s\", \"15m\" or \"2h\""))
    }

    /// The items of a list. A lone string is a list of one.
    pub fn items(&self) -> Result<Vec<Self>, Invalid> {
        match &self.node.value {
            Value::List(items) => Ok(items.iter().map(|node| Self { node, line: node.line, ..self.clone() }).collect()),
            Value::Text(_) => Ok(vec![self.clone()]),
            _ => Err(self.must_be("a list in [brackets]")),
        }
    }

    /// The members of a table, in order, without those that are null.
    pub fn members(&self) -> Result<Vec<(&'a str, Self)>, Invalid> {
        let Value::Table(members) = &self.node.value else {
            return Err(self.must_be("a table of names and values"));
        };
        let dot = if self.key.is_empty() { "" } else { "." };
        let members = members.iter().map(|(name, node)| {
            (name.as_str(), Self { file: self.file, key: format!("{}{dot}{name}", self.key), line: node.line, node })
        });
        Ok(members.filter(|(_, member)| !member.is_null()).collect())
    }

    /// A member of a table, by any spelling of its name. What is not a table has none.
    pub fn get(&self, name: &str) -> Option<Self> {
        let members = self.members().ok()?;
        members.into_iter().find_map(|(key, member)| same_name(key, name).then_some(member))
    }
}

/// A table that notes which keys were asked for, so that the others can be reported.
#[derive(Default)]
pub(crate) struct Table<'a> {
    unread: Vec<(&'a str, Field<'a>)>,
    known: Vec<&'static str>,
}

impl<'a> Table<'a> {
    /// The field must be a table.
    pub fn new(field: &Field<'a>) -> Result<Self, Invalid> {
        Ok(Self { unread: field.members()?, known: Vec::new() })
    }

    /// The member with the first of these names that is there. `clientId` and `CLIENT_ID` are one name.
    pub fn take(&mut self, names: &[&'static str]) -> Option<Field<'a>> {
        self.known.extend(names);
        let mut first = None;
        for name in names {
            for (_, member) in self.unread.extract_if(.., |(key, _)| same_name(key, name)) {
                first.get_or_insert(member);
            }
        }
        first
    }

    /// Adds what is left of another table.
    pub fn absorb(&mut self, other: Self) {
        self.unread.extend(other.unread);
    }

    /// Each member that was not taken, with the name that it may be a typo of.
    pub fn unknown(&self) -> impl Iterator<Item = (Field<'a>, Option<&'static str>)> {
        self.unread.iter().map(|(key, member)| (member.clone(), nearest(key, self.known.iter().copied())))
    }
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|letter| !"_- ".contains(*letter)).map(|letter| letter.to_ascii_lowercase())
}

fn same_name(one: &str, other: &str) -> bool {
    letters(one).eq(letters(other))
}

/// The candidate that `given` is most likely a typo of.
pub fn nearest<'c>(given: &str, candidates: impl IntoIterator<Item = &'c str>) -> Option<&'c str> {
    let given: String = letters(given).take(64).collect();
    let scored = candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&given, &letters(candidate).collect::<String>()), candidate));
    let close = scored.filter(|(distance, candidate)| *distance <= (candidate.len() / 3).clamp(1, 3));
    close.min_by_key(|(distance, _)| *distance).map(|(_, candidate)| candidate)
}
