//! Which replica holds each workspace.

use std::collections::HashMap;

use anyhow::Result;
use napbox_shared::WorkspaceId;

use super::replicas::{COLUMNS, MARGIN, Replica, SILENT_MS};
use crate::lane::Lane;
use crate::postgres::transaction;
use crate::sql::{Row, Sql};
use crate::store::UNSYNCED;
use crate::{Invalidates, Store, WorkspaceStore};

pub struct Grant {
    /// Greater than that of every earlier holder.
    pub fence: i64,
    pub ending: Ending,
}

/// How the last holder ended. The numbers are stored.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    InOrder = 0,
    /// Its records may be ahead of the stored files.
    Abrupt = 1,
    /// Likewise, and it had a sandbox.
    WithSandbox = 2,
}

/// What another replica asks of a holder. The numbers are stored.
#[derive(Clone, Copy, PartialEq)]
pub enum Wish {
    None = 0,
    SleepIfIdle = 1,
    LetGo = 2,
}

/// Of a lease that is joined with its replica.
fn has_run_out() -> String {
    format!("renewed_ms < now_ms() - iif(awake_since_ms IS NULL, {SILENT_MS}, term_ms + {})", MARGIN.as_millis())
}

/// Has the holder look at its leases when it next renews them.
fn alert_holder(sql: Sql<'_>, id: &str, condition: &str) -> Result<bool> {
    let update = format!(
        "UPDATE replicas SET changes = changes + 1 FROM leases WHERE id = replica AND workspace_id = ?1 AND {condition}"
    );
    Ok(sql.execute(&update, &[&id])? == 1)
}

impl Store {
    /// The documents of `shelf` that are due in this `replica`'s workspaces, and up to `max_free` in those without a holder.
    pub async fn due_documents_for(
        &self,
        replica: String,
        (shelf, now_ms): (&'static str, i64),
        max_free: u32,
    ) -> Result<Vec<(WorkspaceId, u32)>> {
        // At random among the oldest, since all replicas look at once.
        let select = format!(
            "WITH due AS (
                 SELECT workspace, number, due_ms, replica, id IS NULL OR {} AS is_free FROM documents
                 LEFT JOIN leases ON workspace_id = workspace LEFT JOIN replicas ON id = replica
                 WHERE shelf = ?1 AND due_ms <= ?2
             ), oldest AS (SELECT * FROM due WHERE is_free ORDER BY due_ms LIMIT 256)
             SELECT workspace, number FROM due WHERE replica = ?3
             UNION (SELECT workspace, number FROM oldest ORDER BY random() LIMIT ?4)",
            has_run_out()
        );
        let (max_free, read) = (i64::from(max_free), |row: &mut Row| Ok((row.take()?, row.take()?)));
        self.read(Lane::Scan, move |sql| sql.rows(&select, &[&shelf, &now_ms, &replica, &max_free], read)).await
    }

    /// The fence of each of a replica's leases, and what others ask of it.
    pub async fn leases_of(&self, replica: String) -> Result<HashMap<WorkspaceId, (i64, Wish)>> {
        let wish = |number: i64| [Wish::SleepIfIdle, Wish::LetGo].into_iter().find(|it| *it as i64 == number);
        let read = move |row: &mut Row| Ok((row.take()?, (row.take()?, wish(row.take()?).unwrap_or(Wish::None))));
        let select = "SELECT workspace_id, fence, wish FROM leases WHERE replica = ?1";
        self.read(Lane::Renewals, move |sql| sql.rows(select, &[&replica], read)).await
    }
}

impl WorkspaceStore {
    /// The replica whose lease has not run out.
    pub async fn holder(&self) -> Result<Option<Replica>> {
        let select = format!(
            "SELECT {COLUMNS} FROM leases JOIN replicas ON id = replica WHERE workspace_id = ?1 AND NOT ({})",
            has_run_out()
        );
        self.read(move |sql, id| sql.row(&select, &[&id], Replica::from_row)).await
    }

    /// `None` if another replica holds it, or if that one's lease has run out and this may not oust it.
    ///
    /// From then on this process can change and cache the workspace's records, and this handle under this lease only.
    pub async fn take_lease(&mut self, replica: String, may_oust: bool) -> Result<Option<Grant>> {
        let id = self.id.to_string();
        let taking = self.store.on(Lane::Write(self.id.as_str()), move |shared, lane| {
            let database = shared.postgres()?;
            let grant = database.with(lane, |sql| transaction(sql, |sql| take(sql, &id, &replica, may_oust)))?;
            anyhow::Ok(grant.inspect(|grant| database.hold(&id, grant.fence)))
        });
        let grant = taking.await??;
        Ok(grant.inspect(|grant| self.fence = Some(grant.fence)))
    }

    /// Whether the lease under which this handle was made has ended, though this process may have taken a new one.
    pub(crate) fn is_outdated(&self) -> bool {
        self.fence.is_some() && self.store.postgres().is_ok_and(|it| it.fence_of(self.id.as_str()) != self.fence)
    }

    /// For when the files are stored. The next holder still learns of an ending that has not been dealt with.
    pub async fn release_lease(&self) -> Result<()> {
        let releasing = self.write_lease(|sql, id| {
            sql.execute(
                "DELETE FROM leases WHERE workspace_id = ?1 AND ending = 0 AND awake_since_ms IS NULL",
                &[&id],
            )?;
            sql.execute("UPDATE leases SET replica = NULL WHERE workspace_id = ?1", &[&id]).map(drop)
        });
        releasing.await
    }

    /// Refuses this process all further changes.
    pub fn forget_lease(&self) {
        if let (Ok(database), false) = (self.store.postgres(), self.is_outdated()) {
            database.let_go(self.id.as_str());
        }
    }

    pub async fn settle_ending(&self) -> Result<()> {
        self.change_lease("ending = 0").await
    }

    /// False if `owner` has its `most` sandboxes. The one that has waited longest for that is then asked to sleep.
    pub async fn mark_awake(&self, owner: Option<String>, most: u32) -> Result<bool> {
        let marking = self.write_lease(move |sql, id| {
            if owner.is_some() {
                sql.execute("SELECT 1 FROM pg_advisory_xact_lock(hashtextextended(?1, 0))", &[&owner])?;
                let count = "SELECT count(*) FROM awake WHERE owner = ?1 AND workspace_id != ?2";
                if sql.value::<u32>(count, &[&owner, &id])? >= most {
                    // One that is busy keeps its sandbox, and the next attempt asks another.
                    let ask = "UPDATE leases SET wish = max(wish, 1), awake_since_ms = now_ms() WHERE workspace_id = (
                                   SELECT workspace_id FROM leases WHERE owner = ?1 AND awake_since_ms IS NOT NULL
                                   AND workspace_id IN (SELECT workspace_id FROM awake WHERE owner = ?1)
                                   ORDER BY awake_since_ms LIMIT 1 FOR UPDATE SKIP LOCKED)
                               RETURNING workspace_id";
                    return sql.value::<String>(ask, &[&owner]).map(Some);
                }
            }
            let update = "UPDATE leases SET awake_since_ms = now_ms(), owner = ?2, wish = iif(wish = 1, 0, wish)
                          WHERE workspace_id = ?1";
            sql.execute(update, &[&id, &owner]).map(|_| None)
        });
        let Some(asked) = marking.await? else { return Ok(true) };
        // Not within the transaction: were this replica frozen there, the other could not renew its leases.
        self.read(move |sql, _| alert_holder(sql, &asked, "true")).await.map(|_| false)
    }

    pub async fn mark_asleep(&self) -> Result<()> {
        self.change_lease("awake_since_ms = NULL").await
    }

    pub async fn dismiss_wish_to_sleep(&self) -> Result<()> {
        self.change_lease("wish = iif(wish = 1, 0, wish)").await
    }

    pub async fn ask_holder_to_let_go(&self) -> Result<()> {
        let id = self.id.to_string();
        let asking = self.store.read(Lane::Write(self.id.as_str()), move |sql| {
            sql.execute("UPDATE leases SET wish = 2 WHERE workspace_id = ?1", &[&id])?;
            alert_holder(sql, &id, "true").map(drop)
        });
        asking.await
    }

    async fn change_lease(&self, assignment: &'static str) -> Result<()> {
        let update = format!("UPDATE leases SET {assignment} WHERE workspace_id = ?1");
        self.write_lease(move |sql, id| sql.execute(&update, &[&id]).map(drop)).await
    }

    async fn write_lease<T: Send + 'static>(
        &self,
        change: impl FnOnce(Sql<'_>, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.write_invalidating(Invalidates::Nothing, UNSYNCED, change).await
    }
}

fn take(sql: Sql<'_>, id: &str, replica: &str, may_oust: bool) -> Result<Option<Grant>> {
    let insert = "INSERT INTO leases (workspace_id, replica) VALUES (?1, ?2) ON CONFLICT DO NOTHING RETURNING fence";
    if let Some(fence) = sql.row(insert, &[&id, &replica], Row::take)? {
        return Ok(Some(Grant { fence, ending: Ending::InOrder }));
    }
    // A holder that was frozen within a transaction has the row locked, and this lane must not wait for that.
    if !sql.value::<bool>("SELECT 1 FROM leases WHERE workspace_id = ?1 FOR UPDATE SKIP LOCKED", &[&id])? {
        return Ok(None);
    }
    // Changing the holder's row settles a race with its renewal: that either comes first, or learns of this.
    let has_holder = "SELECT 1 FROM leases JOIN replicas ON id = replica WHERE workspace_id = ?1 AND replica != ?2";
    if sql.value(has_holder, &[&id, &replica])? && !(may_oust && alert_holder(sql, id, &has_run_out())?) {
        return Ok(None);
    }
    let update = "UPDATE leases SET replica = ?2, fence = nextval('fences'), wish = 0, awake_since_ms = NULL,
                      ending = max(ending, iif(awake_since_ms IS NULL, 1, 2))
                  WHERE workspace_id = ?1 RETURNING fence, ending = 2";
    sql.row(update, &[&id, &replica], |row| {
        Ok(Grant { fence: row.take()?, ending: if row.take()? { Ending::WithSandbox } else { Ending::Abrupt } })
    })
}
