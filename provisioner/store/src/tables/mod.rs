//! The queries, a module for each kind of record.

mod catalogues;
pub mod deliveries;
pub mod documents;
pub mod events;
pub mod export;
pub mod links;
pub mod remotes;
pub mod retention;
pub mod server_failures;
pub mod settings;
pub mod skill_changes;
pub mod tokens;
mod uploads;
pub mod usage;
pub mod workspaces;

use std::fmt::Display;

use rusqlite::Connection;

fn delete_rows(database: &Connection, tables: impl IntoIterator<Item: Display>, id: &str) -> rusqlite::Result<()> {
    let delete = |table| database.execute(&format!("DELETE FROM {table} WHERE workspace = ?1"), [id]).map(drop);
    tables.into_iter().try_for_each(delete)
}
