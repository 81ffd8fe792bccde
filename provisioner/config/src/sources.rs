//! Finds each setting in the first place that has it: the flags, the `NAPBOX_*` variables, the file.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};
use napbox_mcp_config::document::{Document, Field, Node};
use napbox_mcp_config::{Surroundings, Variables};

use crate::keys::{Key, Shape};
use crate::known_keys::settings_in;
use crate::{KEYS, Setting};

/// Values that replace unapproved settings in the file. `None` leaves the key unset.
pub type Replacements = BTreeMap<&'static str, Option<Node>>;

/// The values given on the command line, by the name of the flag without its dashes.
pub type Flags = BTreeMap<&'static str, Vec<String>>;

/// A value from a flag or a variable, under the name that the operator used.
pub struct Override {
    name: String,
    value: Node,
    /// As its flag would take it.
    pub words: Vec<String>,
}

/// What the flags and the variables set, by key.
pub fn overrides(mut flags: Flags, surroundings: &Surroundings) -> Result<BTreeMap<&'static str, Override>> {
    let mut overrides = BTreeMap::new();
    for key in KEYS {
        let (Some(flag), Some(variable)) = (key.flag, key.variable()) else { continue };
        let (name, mut values) = match (flags.remove(flag), surroundings.variable(&variable)) {
            (Some(values), _) if !values.is_empty() => (format!("--{flag}"), values),
            // A host's port follows a colon.
            (_, Some(value)) if flag == "allow-host" => (variable, value.split(',').map(String::from).collect()),
            (_, Some(value)) if key.is_list() => (variable, split_list(value)),
            (_, Some(value)) => (variable, vec![value.to_owned()]),
            (_, None) => continue,
        };
        let words = values.clone();
        let mut value = if key.is_list() { Node::list(values) } else { Node::text(values.pop().unwrap_or_default()) };
        // The one flag that is a switch for a key that is a choice.
        if flag == "prewarm" {
            value = Node::text(if value.named(&name).flag()? { "prewarm" } else { "lazy" }.to_owned());
        }
        overrides.insert(key.name, Override { name, value, words });
    }
    Ok(overrides)
}

/// Splits at colons, as in `PATH`, but not at the one before a mount's mode.
fn split_list(text: &str) -> Vec<String> {
    let mut items: Vec<String> = Vec::new();
    for part in text.split(':').filter(|part| !part.is_empty()) {
        match items.last_mut() {
            Some(path) if part == "ro" || part == "rw" => *path += &format!(":{part}"),
            _ => items.push(part.to_owned()),
        }
    }
    items
}

pub struct Sources<'a> {
    pub surroundings: &'a Surroundings,
    overrides: &'a BTreeMap<&'static str, Override>,
    in_file: Vec<Field<'a>>,
    file: Option<&'a Document>,
    replacements: Option<&'a Replacements>,
}

impl<'a> Sources<'a> {
    /// Refuses keys that are unknown.
    pub fn new(
        surroundings: &'a Surroundings,
        overrides: &'a BTreeMap<&'static str, Override>,
        file: Option<&'a Document>,
    ) -> Result<Self> {
        let in_file = file.map(|file| settings_in(&file.root())).transpose()?.unwrap_or_default();
        Ok(Self { surroundings, overrides, in_file, file, replacements: None })
    }

    pub fn with_replacements(self, replacements: &'a Replacements) -> Self {
        Self { replacements: Some(replacements), ..self }
    }

    pub fn file(&self) -> Option<&'a Path> {
        self.file.map(Document::path)
    }

    pub fn file_variables(&self) -> Variables<'a> {
        Variables::new(self.surroundings, self.file.map_or("".as_ref(), Document::folder))
    }

    /// A list's items from both the flag and the file, skipping malformed values.
    pub fn each_as_written(&self, key: &str) -> Vec<Setting<'a>> {
        let in_file = self.in_file.iter().find(|field| field.key() == key);
        let in_file = in_file.map(|field| Setting { field: field.clone(), variables: self.file_variables() });
        self.get_override(key).into_iter().chain(in_file).flat_map(|it| it.items().unwrap_or_default()).collect()
    }

    /// Whether a flag or a variable replaces what the file says.
    pub fn is_overridden(&self, key: &str) -> bool {
        self.overrides.contains_key(key) && !Key::find(key).is_some_and(|key| key.flag_adds)
    }

    /// The setting as a flag or a variable gives it.
    pub fn get_override(&self, key: &str) -> Option<Setting<'a>> {
        let Override { name, value, .. } = self.overrides.get(key)?;
        let variables = Variables::new(self.surroundings, &self.surroundings.current_dir).literal();
        Some(Setting { field: value.named(name), variables })
    }

    pub fn get(&self, key: &str) -> Option<Setting<'a>> {
        debug_assert!(Key::find(key).is_some(), "{key} needs a row in keys.rs");
        if self.is_overridden(key) {
            return self.get_override(key);
        }
        let field = match self.replacements.and_then(|replacements| replacements.get(key)) {
            Some(replacement) => replacement.as_ref()?.named(key),
            None => self.in_file.iter().find(|field| field.key() == key)?.clone(),
        };
        Some(Setting { field, variables: self.file_variables() })
    }

    pub fn read<T>(&self, key: &str, read: impl FnOnce(&Setting<'a>) -> Result<T>) -> Result<Option<T>> {
        self.get(key).as_ref().map(read).transpose()
    }

    /// A whole number in the range that the key's row gives.
    pub fn count(&self, key: &str) -> Result<Option<usize>> {
        let Some(Key { shape: Shape::Count(least, most), .. }) = Key::find(key) else { bail!("{key} is no count") };
        self.read(key, |setting| setting.count(*least as usize..=*most as usize))
    }

    /// Reads each item of a list, which is empty if it is not set.
    pub fn read_each<T>(&self, key: &str, read: impl FnMut(&Setting<'a>) -> Result<T>) -> Result<Vec<T>> {
        let added = self.get_override(key).filter(|_| !self.is_overridden(key));
        let lists = added.iter().chain(&self.get(key)).map(Setting::items).collect::<Result<Vec<_>>>()?;
        lists.iter().flatten().map(read).collect()
    }
}
