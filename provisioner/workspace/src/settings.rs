//! A workspace's owner, labels, variables, secrets and limits.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use napbox_base::{Error, ErrorKind};
use napbox_config::{is_settable_variable, parse_limit};
use napbox_mcp_config::is_valid_secret_name;
use napbox_store::{ExportedRecords, SettingsRecord};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

const MAX_MEMBERS: usize = 64;
const MAX_NAME_BYTES: usize = 128;
const MAX_LABEL_BYTES: usize = 256;
const MAX_VALUE_BYTES: usize = 16 << 10;
/// Kept small because the variables are sent with every command.
const MAX_TABLE_BYTES: usize = 64 << 10;

/// Absent, `null` or a value.
type Change<T> = Option<Option<T>>;
type Members = BTreeMap<String, Option<String>>;

/// A change to a workspace's settings. What it does not mention stays as it is.
///
/// As JSON it is a merge patch, in which `null` deletes a member or a whole field.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WorkspaceSettings {
    /// Whom the workspace belongs to, for finding it again.
    #[serde(deserialize_with = "present")]
    owner: Change<String>,
    /// The app's own marks, for finding it again.
    #[serde(deserialize_with = "present")]
    labels: Change<Members>,
    /// Variables for the commands and servers in its sandbox.
    #[serde(deserialize_with = "present")]
    env: Change<Members>,
    /// What its servers refer to as `${secret:NAME}`. They cannot be read back.
    #[serde(deserialize_with = "present")]
    secrets: Change<Members>,
    /// Its own `memory`, `pids`, `temporary` and `disk`, in place of the configured ones, from its next wake.
    #[serde(deserialize_with = "present")]
    limits: Change<BTreeMap<String, Option<Amount>>>,
}

/// A number, or a size such as "2GiB".
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a limit must be a whole number, or a size such as \"2GiB\"")]
enum Amount {
    Number(u64),
    Text(String),
}

/// A workspace's settings as they stand, without the values of its secrets.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct CurrentSettings {
    /// Whom it belongs to.
    pub owner: Option<String>,
    /// The app's own marks.
    pub labels: BTreeMap<String, String>,
    /// Its variables.
    pub env: BTreeMap<String, String>,
    /// The names of its secrets.
    pub secret_names: Vec<String>,
    /// Its own limits.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, u64>,
}

fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Change<T>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

impl WorkspaceSettings {
    /// Creates an empty change.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the owner or, with `None`, deletes it.
    pub fn owner<'a>(self, owner: impl Into<Option<&'a str>>) -> Self {
        Self { owner: Some(owner.into().map(Into::into)), ..self }
    }

    /// Sets a label or, with `None`, deletes it.
    pub fn label<'a>(self, name: &str, value: impl Into<Option<&'a str>>) -> Self {
        Self { labels: with_member(self.labels, name, value.into()), ..self }
    }

    /// Sets a variable or, with `None`, deletes it.
    pub fn env<'a>(self, name: &str, value: impl Into<Option<&'a str>>) -> Self {
        Self { env: with_member(self.env, name, value.into()), ..self }
    }

    /// Sets a secret or, with `None`, deletes it.
    pub fn secret<'a>(self, name: &str, value: impl Into<Option<&'a str>>) -> Self {
        Self { secrets: with_member(self.secrets, name, value.into()), ..self }
    }

    /// Sets the limit `memory`, `pids`, `temporary` or `disk` or, with `None`, goes back to the configured one.
    pub fn limit(self, name: &str, most: impl Into<Option<u64>>) -> Self {
        let mut limits = self.limits.flatten().unwrap_or_default();
        limits.insert(name.into(), most.into().map(Amount::Number));
        Self { limits: Some(Some(limits)), ..self }
    }

    /// The limits that it sets.
    pub(crate) fn new_limits(&self) -> Result<BTreeMap<String, u64>, Error> {
        let given = self.limits.iter().flatten().flatten().filter_map(|(name, most)| Some((name, most.as_ref()?)));
        let parse = |(name, most): (&String, &Amount)| {
            let parsed = match most {
                Amount::Number(number) => parse_limit(name, &number.to_string()),
                Amount::Text(text) => parse_limit(name, text),
            };
            Ok((name.clone(), parsed.map_err(|error| ErrorKind::Invalid.error(error))?))
        };
        given.map(parse).collect()
    }

    /// Refuses imported settings that could not have been made here.
    pub(crate) fn check(records: &ExportedRecords) -> Result<(), Error> {
        let members = |table: &BTreeMap<String, String>| {
            Some(Some(table.iter().map(|(name, value)| (name.clone(), Some(value.clone()))).collect()))
        };
        let [labels, env] = [&records.labels, &records.env].map(members);
        Self { owner: Some(records.owner.clone()), labels, env, ..Self::default() }
            .apply_to(&mut SettingsRecord::default())
    }

    pub(crate) fn apply_to(self, record: &mut SettingsRecord) -> Result<(), Error> {
        if let Some(mentioned) = &self.limits {
            record.limits.retain(|name, _| mentioned.as_ref().is_some_and(|it| !it.contains_key(name)));
            record.limits.extend(self.new_limits()?);
        }
        if let Some(owner) = self.owner {
            owner.iter().try_for_each(|owner| check_value("the owner", owner, MAX_LABEL_BYTES))?;
            record.owner = owner;
        }
        LABELS.merge(&mut record.labels, self.labels)?;
        ENV.merge(&mut record.env, self.env)?;
        SECRETS.merge(&mut record.secrets, self.secrets)
    }
}

impl fmt::Debug for WorkspaceSettings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = formatter.debug_struct("WorkspaceSettings");
        shown.field("owner", &self.owner).field("labels", &self.labels).finish_non_exhaustive()
    }
}

fn with_member(members: Change<Members>, name: &str, value: Option<&str>) -> Change<Members> {
    let mut members = members.flatten().unwrap_or_default();
    members.insert(name.into(), value.map(Into::into));
    Some(Some(members))
}

/// The validation rules for one map: labels, variables or secrets.
struct Table {
    noun: &'static str,
    is_valid_name: fn(&str) -> bool,
    rule: &'static str,
    max_value_bytes: usize,
}

const LABELS: Table = Table {
    noun: "label",
    is_valid_name: |name| !name.contains(|letter: char| letter.is_control() || "=,".contains(letter)),
    rule: "without `=`, `,` or control characters",
    max_value_bytes: MAX_LABEL_BYTES,
};
const ENV: Table = Table {
    noun: "variable",
    is_valid_name: is_settable_variable,
    rule: "of letters, digits and `_` that start with no digit; PATH and NAPBOX_* are napbox's own",
    max_value_bytes: MAX_VALUE_BYTES,
};
const SECRETS: Table = Table {
    noun: "secret",
    is_valid_name: is_valid_secret_name,
    rule: "of letters, digits and `_-.`",
    max_value_bytes: MAX_VALUE_BYTES,
};

impl Table {
    fn merge(&self, table: &mut BTreeMap<String, String>, change: Change<Members>) -> Result<(), Error> {
        let Self { noun, rule, .. } = self;
        if change == Some(None) {
            table.clear();
        }
        for (name, value) in change.flatten().unwrap_or_default() {
            if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !(self.is_valid_name)(&name) {
                // `NAME=value` is a likely mistake, and the value may be a secret.
                let shown: String = name.chars().take_while(|letter| *letter != '=').take(40).collect();
                let message = format!("a {noun} cannot be named {shown:?}; use 1 to {MAX_NAME_BYTES} bytes {rule}");
                return Err(ErrorKind::Invalid.error(message));
            }
            match value {
                Some(value) => {
                    check_value(&format!("the {noun} {name}"), &value, self.max_value_bytes)?;
                    table.insert(name, value)
                }
                None => table.remove(&name),
            };
        }
        if table.len() > MAX_MEMBERS || table.values().map(String::len).sum::<usize>() > MAX_TABLE_BYTES {
            let limit = format!("{MAX_MEMBERS} {noun}s, of {} KiB in all", MAX_TABLE_BYTES >> 10);
            return Err(ErrorKind::TooLarge.error(format!("a workspace can have {limit}; delete some with null")));
        }
        Ok(())
    }
}

fn check_value(subject: &str, value: &str, max_bytes: usize) -> Result<(), Error> {
    if value.len() > max_bytes {
        return Err(ErrorKind::TooLarge.error(format!("{subject} is over {max_bytes} bytes long; shorten it")));
    }
    if value.contains('\0') {
        return Err(ErrorKind::Invalid.error(format!("{subject} holds a NUL character; remove it")));
    }
    Ok(())
}

impl From<&SettingsRecord> for CurrentSettings {
    fn from(record: &SettingsRecord) -> Self {
        let SettingsRecord { owner, labels, env, secrets, limits, .. } = record.clone();
        Self { owner, labels, env, secret_names: secrets.into_keys().collect(), limits }
    }
}
