//! The record of each workspace.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use napbox_base::now_ms;
use napbox_shared::WorkspaceId;
use rusqlite::types::{Type, ValueRef};
use rusqlite::{Connection, Row};

use super::settings::{noting_dropped_secrets, parse_column};
use crate::store::{Shared, UNSYNCED};
use crate::{Invalidates, Store, WorkspaceStore};

/// The `touched_by` of a workspace that is like no other.
const ANYTHING: &str = "*";

#[derive(Clone)]
pub struct WorkspaceRecord {
    pub id: WorkspaceId,
    /// The name of the backend that it first woke on.
    pub backend: Option<String>,
    /// The image that it last woke with, on a backend that starts one afresh at each wake.
    pub image: Option<String>,
    pub created: SystemTime,
    pub last_used: SystemTime,
    /// The `delete_after` under which it was last used.
    delete_after_ms: Option<i64>,
    /// Whether an agent may have written any of the workspace's files.
    pub has_run_agent_code: bool,
    /// What may have made its files differ from a new workspace's. See [`WorkspaceStore::note_touch_by`].
    pub touched_by: Option<String>,
    /// The digest of the last setup that completed.
    pub setup: Option<String>,
    /// An unfinished reset, import or destroy, which must be completed before the workspace is used again.
    pub erasure: Option<Erasure>,
}

pub struct ListedWorkspace {
    pub record: WorkspaceRecord,
    pub owner: Option<String>,
    pub labels: BTreeMap<String, String>,
}

impl ListedWorkspace {
    /// A row for a workspace that is being served `since` then, and has no record.
    pub fn unrecorded(id: WorkspaceId, since: SystemTime) -> Self {
        let (backend, image, delete_after_ms, has_run_agent_code, touched_by, setup, erasure) = Default::default();
        let (created, last_used) = (since, since);
        let record = WorkspaceRecord {
            id,
            backend,
            image,
            created,
            last_used,
            delete_after_ms,
            has_run_agent_code,
            touched_by,
            setup,
            erasure,
        };
        Self { record, owner: None, labels: BTreeMap::new() }
    }
}

#[derive(Clone, Default)]
pub struct WorkspaceQuery {
    pub owner: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub after: Option<WorkspaceId>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Erasure {
    Reset,
    /// A reset that keeps the operator's changes to servers on the host.
    AgentReset,
    /// Replaces the workspace with the contents of its `incoming` folder.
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
    /// Returns whether another workspace may be created without exceeding `most`.
    ///
    /// Counting scans the whole table, so a count is reused until a sixteenth of the free capacity is taken, or until
    /// another process writes.
    pub async fn take_room_for_workspace(&self, most: usize) -> Result<bool> {
        if self.0.database.is_absent() {
            return Ok(true);
        }
        // `data_version` is per connection, and only the writer's ignores this process's own commits.
        let taking = self.on_writer(move |Shared { database, room_for_workspaces: room, .. }| {
            let ask = |select| database.with(|it| it.prepare_cached(select)?.query_row([], |row| row.get::<_, i64>(0)));
            let (room, counted_at) = &mut *room.lock();
            let version = ask("PRAGMA data_version")?;
            if *room == 0 || *counted_at != version {
                *room = most.saturating_sub(ask("SELECT count(*) FROM workspaces")? as usize).div_ceil(16);
                *counted_at = version;
            }
            Ok(room.checked_sub(1).map(|left| *room = left).is_some())
        });
        taking.await?
    }

    /// Up to `limit` workspaces, sorted by id.
    pub async fn workspaces(&self, query: &WorkspaceQuery, limit: usize) -> Result<Vec<ListedWorkspace>> {
        let select = "SELECT workspaces.*, owner, labels FROM workspaces LEFT JOIN workspace_settings ON workspace = id
                      WHERE id > ?1 AND erasure IS NOT 'destroy' AND (?3 IS NULL OR owner = ?3)
                      AND NOT EXISTS (SELECT key, value FROM json_each(?4) EXCEPT SELECT key, value FROM json_each(labels))
                      ORDER BY id LIMIT ?2";
        let after = query.after.as_ref().map(WorkspaceId::to_string).unwrap_or_default();
        let values = (after, limit as i64, query.owner.clone(), serde_json::to_string(&query.labels)?);
        let read = |row: &Row<'_>| {
            let labels = row.as_ref().column_index("labels")?;
            let labels =
                if row.get_ref(labels)? == ValueRef::Null { BTreeMap::new() } else { parse_column(row, labels)? };
            Ok(ListedWorkspace { record: record_from(row)?, owner: row.get("owner")?, labels })
        };
        self.read(move |database| database.prepare_cached(select)?.query_map(values, read)?.collect()).await
    }

    /// Returns the number of workspaces, and the number that have ever woken.
    pub async fn count_workspaces(&self) -> Result<(u32, u32)> {
        let select = "SELECT count(*), count(backend) FROM workspaces";
        self.read(|database| database.query_row(select, [], |row| row.try_into())).await
    }

    /// Whether `record` was last used under the `delete_after` that this process has.
    pub fn has_same_retention(&self, record: &WorkspaceRecord) -> bool {
        record.delete_after_ms == self.0.delete_after_ms
    }
}

impl WorkspaceStore {
    pub async fn record(&self) -> Result<Option<WorkspaceRecord>> {
        self.store.check_present()?;
        let select = "SELECT * FROM workspaces WHERE id = ?1";
        Ok(self.cached_rows::<_, Vec<_>>(select, record_from).await?.pop())
    }

    /// Creates the record if needed, and updates its last use and `delete_after`.
    pub async fn record_use(&self) -> Result<()> {
        let retention = self.store.0.delete_after_ms;
        self.write_as(UNSYNCED, move |database, id| touch(database, id, retention, true)).await
    }

    /// Sets the last use to now. Keeps `delete_after`, which another process may have set more recently.
    pub async fn record_sleep(&self) -> Result<()> {
        let retention = self.store.0.delete_after_ms;
        self.write_as(UNSYNCED, move |database, id| touch(database, id, retention, false)).await
    }

    /// Creates a record, with no `delete_after`, for a workspace folder that has none.
    pub async fn record_found(&self) -> Result<()> {
        self.write_as(UNSYNCED, |database, id| touch(database, id, None, false)).await
    }

    /// Records the backend of the first wake. Returns the stored backend, which another process may have set.
    pub async fn record_backend(&self, backend: &'static str) -> Result<String> {
        let update = "UPDATE workspaces SET backend = coalesce(backend, ?2) WHERE id = ?1 RETURNING backend";
        let retention = self.store.0.delete_after_ms;
        let writing = self.write_as(UNSYNCED, move |database, id| {
            touch(database, id, retention, true)?;
            database.query_row(update, [id, backend], |row| row.get(0))
        });
        writing.await
    }

    pub async fn record_image(&self, image: String) -> Result<()> {
        if self.record().await?.is_some_and(|record| record.image.as_ref() == Some(&image)) {
            return Ok(());
        }
        let update = "UPDATE workspaces SET image = ?2 WHERE id = ?1";
        self.write_as(UNSYNCED, move |database, id| database.execute(update, (id, image)).map(drop)).await
    }

    /// Records that an agent may have written the workspace's files. Only the first call waits for an fsync.
    pub async fn note_agent_code(&self) -> Result<()> {
        if self.touched_by().await?.as_deref() == Some(ANYTHING) {
            return self.note_added_code().await;
        }
        let retention = self.store.0.delete_after_ms;
        let update = "UPDATE workspaces SET has_run_agent_code = 1, touched_by = ?2 WHERE id = ?1";
        let writing = self.write(move |database, id| {
            touch(database, id, retention, true)?;
            database.execute(update, [id, ANYTHING]).map(drop)
        });
        writing.await
    }

    /// Records a skill or a server that a setup must trust no more than an agent's files, and that is no touch yet.
    pub async fn note_added_code(&self) -> Result<()> {
        if self.has_run_agent_code().await? {
            self.record_use().await
        } else {
            self.update("has_run_agent_code", true).await
        }
    }

    /// Records that the workspace's files are its own, so that what its servers list may be too.
    pub async fn note_touch(&self) -> Result<()> {
        self.note_touch_by(ANYTHING.into()).await
    }

    /// Records that what has this `digest` may change the files. After a second digest, anything may have.
    pub async fn note_touch_by(&self, digest: String) -> Result<()> {
        if self.touched_by().await?.is_some_and(|known| known == digest || known == ANYTHING) {
            return Ok(());
        }
        let update = "UPDATE workspaces SET touched_by = iif(coalesce(touched_by, ?2) = ?2, ?2, ?3) WHERE id = ?1";
        let retention = self.store.0.delete_after_ms;
        let writing = self.write(move |database, id| {
            touch(database, id, retention, false)?;
            database.execute(update, (id, digest, ANYTHING)).map(drop)
        });
        writing.await
    }

    pub async fn touched_by(&self) -> Result<Option<String>> {
        Ok(self.record().await?.and_then(|record| record.touched_by))
    }

    pub async fn has_run_agent_code(&self) -> Result<bool> {
        Ok(self.record().await?.is_some_and(|record| record.has_run_agent_code))
    }

    pub async fn record_setup(&self, digest: Option<String>) -> Result<()> {
        self.update("setup", digest).await
    }

    pub async fn record_erasure(&self, erasure: Option<Erasure>) -> Result<()> {
        let Some(erasure) = erasure else {
            // The caller may only be cleaning up, which must not count as a use.
            let update = "UPDATE workspaces SET erasure = NULL WHERE id = ?1";
            return self.write(|database, id| database.execute(update, [id]).map(drop)).await;
        };
        self.update("erasure", erasure.stored_name()).await
    }

    /// Deletes the record, and its rows in every table that has a column `workspace`.
    pub async fn forget(&self) -> Result<()> {
        let tables = "SELECT t.name FROM sqlite_schema t, pragma_table_info(t.name) c
                      WHERE t.type = 'table' AND c.name = 'workspace'";
        let id = self.id.to_string();
        // Invalidates every cache, because the workspace's tokens are cached under a separate scope.
        let forgetting = self.store.write(Invalidates::Everything, false, move |database| {
            let tables: Vec<String> =
                database.prepare_cached(tables)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
            super::events::note_dropped_details(database, &id)?;
            noting_dropped_secrets(database, &id, || super::delete_rows(database, tables, &id))?;
            super::usage::record_destruction(database, &id)?;
            database.execute("DELETE FROM workspaces WHERE id = ?1", [id]).map(drop)
        });
        forgetting.await
    }

    async fn update(&self, column: &'static str, value: impl rusqlite::ToSql + Send + 'static) -> Result<()> {
        let retention = self.store.0.delete_after_ms;
        let writing = self.write(move |database, id| {
            touch(database, id, retention, true)?;
            let update = format!("UPDATE workspaces SET {column} = ?2 WHERE id = ?1");
            database.prepare_cached(&update)?.execute((id, value)).map(drop)
        });
        writing.await
    }
}

/// Creates the record or updates its last use. An existing `delete_after` is replaced only if `is_use`.
fn touch(database: &Connection, id: &str, delete_after_ms: Option<i64>, is_use: bool) -> rusqlite::Result<()> {
    let upsert = "INSERT INTO workspaces (id, created_ms, last_used_ms, delete_after_ms) VALUES (?1, ?2, ?2, ?3)
                  ON CONFLICT DO UPDATE SET last_used_ms = ?2, delete_after_ms = iif(?4, ?3, delete_after_ms)";
    database.prepare_cached(upsert)?.execute((id, now_ms(), delete_after_ms, is_use)).map(drop)
}

fn time_from(milliseconds: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(milliseconds.unsigned_abs())
}

pub(crate) fn id_from(row: &Row<'_>) -> rusqlite::Result<WorkspaceId> {
    let id = WorkspaceId::try_from(row.get::<_, String>("id")?);
    id.map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into()))
}

fn record_from(row: &Row<'_>) -> rusqlite::Result<WorkspaceRecord> {
    let time = |column| row.get(column).map(time_from);
    let erasure: Option<String> = row.get("erasure")?;
    Ok(WorkspaceRecord {
        id: id_from(row)?,
        backend: row.get("backend")?,
        image: row.get("image")?,
        created: time("created_ms")?,
        last_used: time("last_used_ms")?,
        delete_after_ms: row.get("delete_after_ms")?,
        has_run_agent_code: row.get("has_run_agent_code")?,
        touched_by: row.get("touched_by")?,
        setup: row.get("setup")?,
        erasure: Erasure::ALL.into_iter().find(|kind| erasure.as_deref() == Some(kind.stored_name())),
    })
}
