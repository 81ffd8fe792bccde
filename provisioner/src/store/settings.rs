//! What a workspace has on top of the configuration.

use std::collections::BTreeMap;

use anyhow::Result;
use napbox_shared::names::{ServerName, WorkspaceId, random_token};
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Row};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Store;
use crate::Error;

/// It holds secrets, so it has no `Debug`.
#[derive(Clone, Default, PartialEq)]
pub struct SettingsRecord {
    /// `None` for a workspace that was never changed.
    pub revision: Option<String>,
    pub owner: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub env: BTreeMap<String, String>,
    pub secrets: BTreeMap<String, String>,
    /// Each name once, in the order of their first change.
    pub servers: Vec<ServerChange>,
}

/// A server that was added or removed. This is a stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ServerChange {
    pub name: ServerName,
    /// The `mcpServers` entry as it was given, or `None` to remove the configuration's.
    pub entry: Option<String>,
    pub author: Author,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Author {
    Agent,
    Operator {
        /// Where the entry's relative paths start.
        folder: String,
        /// Whether the entry runs on the host or is dialled from it.
        on_host: bool,
    },
}

impl ServerChange {
    pub fn is_on_host(&self) -> bool {
        matches!(self.author, Author::Operator { on_host: true, .. })
    }
}

impl Store {
    pub fn settings(&self, id: &WorkspaceId) -> Result<SettingsRecord> {
        self.read(|database| select_settings(database, id))
    }

    /// Cheap enough to ask at every request.
    pub fn settings_revision(&self, id: &WorkspaceId) -> Result<Option<String>> {
        let select = "SELECT revision FROM workspace_settings WHERE workspace = ?1";
        self.read(|database| database.prepare_cached(select)?.query_row([id.as_str()], |row| row.get(0)).optional())
    }

    /// Reads, edits and writes in one transaction. If `edit` refuses, nothing changes.
    ///
    /// [`settle`](Self::settle) must follow.
    pub fn edit_settings<T>(
        &self,
        id: &WorkspaceId,
        edit: impl FnOnce(&mut SettingsRecord) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.write_over_settings(id, |database| {
            let before = select_settings(database, id)?;
            let mut record = before.clone();
            let outcome = edit(&mut record);
            if outcome.is_ok() && record != before {
                let [labels, env, secrets] = [&record.labels, &record.env, &record.secrets].map(|map| json!(map).to_string());
                database.execute(
                    "INSERT OR REPLACE INTO workspace_settings (workspace, revision, owner, labels, env, secrets, servers)
                     VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
                    (id.as_str(), random_token(), &record.owner, labels, env, secrets, json!(record.servers).to_string()),
                )?;
            }
            Ok(outcome)
        })?
    }
}

fn select_settings(database: &Connection, id: &WorkspaceId) -> rusqlite::Result<SettingsRecord> {
    let select = "SELECT revision, owner, labels, env, secrets, servers FROM workspace_settings WHERE workspace = ?1";
    let record = database.prepare_cached(select)?.query_row([id.as_str()], |row| {
        Ok(SettingsRecord {
            revision: row.get(0)?,
            owner: row.get(1)?,
            labels: parse_column(row, 2)?,
            env: parse_column(row, 3)?,
            secrets: parse_column(row, 4)?,
            servers: parse_column(row, 5)?,
        })
    });
    Ok(record.optional()?.unwrap_or_default())
}

fn parse_column<T: DeserializeOwned>(row: &Row, index: usize) -> rusqlite::Result<T> {
    // The parser's own error may quote a secret.
    let damaged = |_| rusqlite::Error::FromSqlConversionFailure(index, Type::Text, "its JSON is damaged".into());
    serde_json::from_str(row.get_ref(index)?.as_str()?).map_err(damaged)
}
