//! The record of each workspace.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use napbox_shared::names::WorkspaceId;
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Row};

use super::Store;
use crate::WorkspaceFilter;
use crate::clock::now_ms;

pub struct WorkspaceRecord {
    pub id: WorkspaceId,
    /// The name of the backend that it first woke on.
    pub backend: Option<String>,
    pub created: SystemTime,
    pub last_used: SystemTime,
    /// Whether its files may be an agent's doing.
    pub has_run_agent_code: bool,
    /// The digest of the setup that last ran to its end.
    pub setup: Option<String>,
    /// What has begun, and must be finished before the workspace is used again.
    pub erasure: Option<Erasure>,
}

pub struct LastUse {
    pub time: SystemTime,
    /// Whether it was under the `delete_after` that this process has.
    pub had_same_retention: bool,
    pub is_being_erased: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Erasure {
    Reset,
    /// It leaves the operator's changes to servers on the host.
    AgentReset,
    /// What lies in `incoming` takes the place of the workspace.
    Import,
    Destroy,
}

impl Erasure {
    const ALL: [Self; 4] = [Self::Reset, Self::AgentReset, Self::Import, Self::Destroy];

    pub fn removes_files(self) -> bool {
        matches!(self, Self::Import | Self::Destroy)
    }

    pub fn verb(self) -> &'static str {
        match self {
            Self::Reset | Self::AgentReset => "reset",
            Self::Import => "replace",
            Self::Destroy => "destroy",
        }
    }

    fn stored_name(self) -> &'static str {
        match self {
            Self::Reset => "reset",
            Self::AgentReset => "agent-reset",
            Self::Import => "import",
            Self::Destroy => "destroy",
        }
    }
}

impl Store {
    pub fn workspace(&self, id: &WorkspaceId) -> Result<Option<WorkspaceRecord>> {
        let select = "SELECT * FROM workspaces WHERE id = ?1";
        self.read(|database| database.prepare_cached(select)?.query_row([id.as_str()], record_from).optional())
    }

    /// Cheap enough to ask at every request.
    pub fn last_use(&self, id: &WorkspaceId) -> Result<Option<LastUse>> {
        let select = "SELECT last_used_ms, delete_after_ms IS ?2, erasure IS NOT NULL FROM workspaces WHERE id = ?1";
        let read = |row: &Row<'_>| {
            Ok(LastUse { time: time_from(row.get(0)?), had_same_retention: row.get(1)?, is_being_erased: row.get(2)? })
        };
        let values = (id.as_str(), self.delete_after_ms);
        self.read(|database| database.prepare_cached(select)?.query_row(values, read).optional())
    }

    /// Whether one more workspace may be made, where there may be `most`.
    ///
    /// Counting reads the whole table, so one count serves for a share of the room that it found, or until another
    /// process writes.
    pub fn take_room_for_workspace(&self, most: usize) -> Result<bool> {
        if self.database.is_unmade() {
            return Ok(true);
        }
        // Each connection counts its own `data_version`, and only the writing one leaves this process's changes out.
        let ask = |select| {
            self.database.with(|database| database.prepare_cached(select)?.query_row([], |row| row.get::<_, i64>(0)))
        };
        let (room, counted_at) = &mut *self.room_for_workspaces.lock();
        let version = ask("PRAGMA data_version")?;
        if *room == 0 || *counted_at != version {
            let count = ask("SELECT count(*) FROM workspaces")?;
            (*room, *counted_at) = (most.saturating_sub(count as usize).div_ceil(16), version);
        }
        Ok(room.checked_sub(1).map(|left| *room = left).is_some())
    }

    /// Up to `limit` that pass `filter`, whose state is not looked at.
    pub fn workspaces(&self, filter: &WorkspaceFilter, limit: usize) -> Result<Vec<WorkspaceRecord>> {
        let select = "SELECT workspaces.* FROM workspaces LEFT JOIN workspace_settings ON workspace = id
                      WHERE id > ?1 AND erasure IS NOT 'destroy' AND (?3 IS NULL OR owner = ?3)
                      AND NOT EXISTS (SELECT key, value FROM json_each(?4) EXCEPT SELECT key, value FROM json_each(labels))
                      ORDER BY id LIMIT ?2";
        let after = filter.after.as_ref().map_or("", WorkspaceId::as_str);
        let values = (after, limit as i64, &filter.owner, serde_json::to_string(&filter.labels)?);
        self.read(|database| database.prepare_cached(select)?.query_map(values, record_from)?.collect())
    }

    /// How many there are, and how many of them have woken.
    pub fn count_workspaces(&self) -> Result<(u32, u32)> {
        let select = "SELECT count(*), count(backend) FROM workspaces";
        self.read(|database| database.query_row(select, [], |row| row.try_into()))
    }

    /// Makes the record if there is none, and puts the workspace under this process's `delete_after`.
    pub fn record_use(&self, id: &WorkspaceId) -> Result<()> {
        self.write_unsynced(|database| record_use(database, id, self.delete_after_ms))
    }

    /// Moves its last use to now. Another process may have made that, so its `delete_after` stays.
    pub fn record_sleep(&self, id: &WorkspaceId) -> Result<()> {
        self.write_unsynced(|database| touch(database, id, self.delete_after_ms))
    }

    /// Makes the record of a folder that has none, with no `delete_after`.
    pub fn record_found(&self, id: &WorkspaceId) -> Result<()> {
        self.write_unsynced(|database| touch(database, id, None))
    }

    /// Records the workspace's first wake. Returns the backend on record, which another process may have set.
    pub fn record_backend(&self, id: &WorkspaceId, backend: &str) -> Result<String> {
        let update = "UPDATE workspaces SET backend = coalesce(backend, ?2) WHERE id = ?1 RETURNING backend";
        self.write_unsynced(|database| {
            record_use(database, id, self.delete_after_ms)?;
            database.query_row(update, [id.as_str(), backend], |row| row.get(0))
        })
    }

    /// Records that the workspace's files may from now on be an agent's doing. Only the first time waits for the disk.
    pub fn note_agent_code(&self, id: &WorkspaceId) -> Result<()> {
        if self.has_run_agent_code(id)? {
            self.record_use(id)
        } else {
            self.update(id, "has_run_agent_code = ?2", true)
        }
    }

    pub fn has_run_agent_code(&self, id: &WorkspaceId) -> Result<bool> {
        Ok(self.workspace(id)?.is_some_and(|record| record.has_run_agent_code))
    }

    pub fn record_setup(&self, id: &WorkspaceId, digest: Option<&str>) -> Result<()> {
        self.update(id, "setup = ?2", digest)
    }

    pub fn record_erasure(&self, id: &WorkspaceId, erasure: Option<Erasure>) -> Result<()> {
        let Some(erasure) = erasure else {
            // Whoever finishes it may only be clearing up, which is no use.
            let update = "UPDATE workspaces SET erasure = NULL WHERE id = ?1";
            return self.write(|database| database.execute(update, [id.as_str()]).map(drop));
        };
        self.update(id, "erasure = ?2", erasure.stored_name())
    }

    /// Deletes the record, and the workspace's rows in every table that has a column `workspace`.
    pub fn forget_workspace(&self, id: &WorkspaceId) -> Result<()> {
        let tables = "SELECT t.name FROM sqlite_schema t, pragma_table_info(t.name) c
                      WHERE t.type = 'table' AND c.name = 'workspace'";
        self.write_over_settings(id, |database| {
            let tables: Vec<String> =
                database.prepare_cached(tables)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
            super::delete_rows(database, tables, id)?;
            database.execute("DELETE FROM workspaces WHERE id = ?1", [id.as_str()]).map(drop)
        })
    }

    fn update(&self, id: &WorkspaceId, assignment: &'static str, value: impl rusqlite::ToSql) -> Result<()> {
        self.write(|database| {
            record_use(database, id, self.delete_after_ms)?;
            let update = format!("UPDATE workspaces SET {assignment} WHERE id = ?1");
            database.prepare_cached(&update)?.execute((id.as_str(), value)).map(drop)
        })
    }
}

fn record_use(database: &Connection, id: &WorkspaceId, delete_after_ms: Option<i64>) -> rusqlite::Result<()> {
    let upsert = "INSERT INTO workspaces (id, created_ms, last_used_ms, delete_after_ms) VALUES (?1, ?2, ?2, ?3)
                  ON CONFLICT DO UPDATE SET last_used_ms = ?2, delete_after_ms = ?3";
    database.prepare_cached(upsert)?.execute((id.as_str(), now_ms(), delete_after_ms)).map(drop)
}

/// As [`record_use`], but `delete_after_ms` is only for a new record.
fn touch(database: &Connection, id: &WorkspaceId, delete_after_ms: Option<i64>) -> rusqlite::Result<()> {
    let upsert = "INSERT INTO workspaces (id, created_ms, last_used_ms, delete_after_ms) VALUES (?1, ?2, ?2, ?3)
                  ON CONFLICT DO UPDATE SET last_used_ms = ?2";
    database.prepare_cached(upsert)?.execute((id.as_str(), now_ms(), delete_after_ms)).map(drop)
}

fn time_from(milliseconds: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(milliseconds.unsigned_abs())
}

pub(super) fn id_from(row: &Row<'_>) -> rusqlite::Result<WorkspaceId> {
    let id = WorkspaceId::try_from(row.get::<_, String>("id")?);
    id.map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into()))
}

fn record_from(row: &Row<'_>) -> rusqlite::Result<WorkspaceRecord> {
    let time = |column| row.get(column).map(time_from);
    let erasure: Option<String> = row.get("erasure")?;
    Ok(WorkspaceRecord {
        id: id_from(row)?,
        backend: row.get("backend")?,
        created: time("created_ms")?,
        last_used: time("last_used_ms")?,
        has_run_agent_code: row.get("has_run_agent_code")?,
        setup: row.get("setup")?,
        erasure: Erasure::ALL.into_iter().find(|kind| erasure.as_deref() == Some(kind.stored_name())),
    })
}
