//! A workspace's own settings, which apply on top of the configuration.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use napbox_base::Error;
use napbox_shared::{ServerName, random_token};
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Row};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::WorkspaceStore;
use crate::store::UNSYNCED;

/// Holds secrets, so it does not implement `Debug`.
#[derive(Clone, Default, PartialEq)]
pub struct SettingsRecord {
    /// `None` for a workspace that was never changed.
    pub revision: Option<String>,
    pub owner: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub env: BTreeMap<String, String>,
    pub secrets: BTreeMap<String, String>,
    pub limits: BTreeMap<String, u64>,
    /// One entry per server name, in order of first change.
    pub servers: Vec<ServerChange>,
}

/// A server that was added or removed. This is a stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ServerChange {
    pub name: ServerName,
    /// The `mcpServers` entry as it was given, or `None` to remove a configured server.
    pub entry: Option<String>,
    pub author: Author,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Author {
    Agent,
    Operator {
        /// The base for the entry's relative paths.
        folder: String,
        /// Whether the server runs on the host or is connected to from the host.
        on_host: bool,
    },
}

impl ServerChange {
    pub fn is_on_host(&self) -> bool {
        matches!(self.author, Author::Operator { on_host: true, .. })
    }
}

impl WorkspaceStore {
    pub async fn settings(&self) -> Result<Arc<SettingsRecord>> {
        self.read_cached(("settings", ""), |database, id| select_settings(database, id).map(Arc::new)).await
    }

    /// Reads, edits and writes in one transaction. If `edit` fails, nothing changes.
    ///
    /// [`sync_and_erase_secrets`](crate::Store::sync_and_erase_secrets) must follow.
    pub async fn edit_settings<T: Send + 'static>(
        &self,
        edit: impl FnOnce(&mut SettingsRecord) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let upsert =
            "INSERT OR REPLACE INTO workspace_settings (workspace, revision, owner, labels, env, secrets, servers, limits)
                      VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)";
        let editing = self.write_as(UNSYNCED, |database, id| {
            let before = select_settings(database, id)?;
            let mut record = before.clone();
            let outcome = edit(&mut record);
            if outcome.is_ok() && record != before {
                let [labels, env, secrets] =
                    [&record.labels, &record.env, &record.secrets].map(|map| json!(map).to_string());
                let [servers, limits] = [json!(record.servers), json!(record.limits)].map(|it| it.to_string());
                let values = (id, random_token(), &record.owner, labels, env, secrets, servers, limits);
                noting_dropped_secrets(database, id, || database.execute(upsert, values))?;
            }
            Ok(outcome)
        });
        editing.await?
    }
}

/// Runs `change` and, if that may have deleted a secret from the settings, schedules a WAL truncation.
pub(super) fn noting_dropped_secrets<T>(
    database: &Connection,
    id: &str,
    change: impl FnOnce() -> rusqlite::Result<T>,
) -> rusqlite::Result<()> {
    let select = "SELECT env, secrets, servers FROM workspace_settings WHERE workspace = ?1";
    let read = |row: &Row<'_>| Ok([row.get::<_, String>(0)?, row.get(1)?, row.get(2)?]);
    let secrets = || database.prepare_cached(select)?.query_row([id], read).optional().map(Option::unwrap_or_default);
    let before = secrets()?;
    change()?;
    if before.iter().zip(&secrets()?).any(|(before, after)| before.len() > "{}".len() && before != after) {
        database.execute("INSERT INTO dropped_secrets DEFAULT VALUES", [])?;
    }
    Ok(())
}

fn select_settings(database: &Connection, id: &str) -> rusqlite::Result<SettingsRecord> {
    let select =
        "SELECT revision, owner, labels, env, secrets, servers, limits FROM workspace_settings WHERE workspace = ?1";
    let record = database.prepare_cached(select)?.query_row([id], |row| {
        Ok(SettingsRecord {
            revision: row.get(0)?,
            owner: row.get(1)?,
            labels: parse_column(row, 2)?,
            env: parse_column(row, 3)?,
            secrets: parse_column(row, 4)?,
            servers: parse_column(row, 5)?,
            limits: parse_column(row, 6)?,
        })
    });
    Ok(record.optional()?.unwrap_or_default())
}

pub(super) fn parse_column<T: DeserializeOwned>(row: &Row, index: usize) -> rusqlite::Result<T> {
    // The parser's own error may quote a secret.
    let damaged = |_| rusqlite::Error::FromSqlConversionFailure(index, Type::Text, "its JSON is damaged".into());
    serde_json::from_str(row.get_ref(index)?.as_str()?).map_err(damaged)
}
