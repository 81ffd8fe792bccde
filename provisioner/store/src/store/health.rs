//! Whether the store can serve, and the way out when its disk is full.

use anyhow::{Result, ensure};
use rusqlite::TransactionBehavior;
use rustix::fs::{Access, access};

use super::Store;
use crate::Draw;

impl Store {
    /// Call this before a change that must work on a full disk. On any other, it refills the reserve for that.
    pub async fn make_room(&self, draw: Draw) {
        let database = &self.0.database;
        if database.is_absent() {
            return;
        }
        match database.is_disk_full() {
            true => drop(self.on_writer(move |shared| shared.database.draw_on_reserve(draw)).await),
            false => database.refill_reserve(),
        }
    }

    pub fn is_disk_full(&self) -> bool {
        self.0.database.is_disk_full()
    }

    /// Fails, with the cause and the fix, if a change could not be stored now. This creates and changes nothing.
    pub async fn check_writable(&self) -> Result<()> {
        let state_dir = &self.0.state_dir;
        let shown = state_dir.display();
        ensure!(
            !self.is_disk_full(),
            "the disk that holds {shown} is full; destroy or prune workspaces, or free space in another way"
        );
        if self.0.database.is_absent() {
            let nearest = state_dir.ancestors().find(|folder| folder.exists());
            ensure!(
                nearest.is_some_and(|folder| folder.is_dir() && access(folder, Access::WRITE_OK).is_ok()),
                "cannot create {shown}; name a folder that you can write with --state-dir"
            );
            return Ok(());
        }
        let locking = self.on_writer(|shared| {
            shared.database.with(|it| it.transaction_with_behavior(TransactionBehavior::Immediate)?.rollback())
        });
        locking.await?
    }

    /// Reads the whole database, and fails if it is damaged.
    pub async fn check_integrity(&self) -> Result<()> {
        let check = "PRAGMA integrity_check(1)";
        let verdict: Option<String> = self.read(|database| database.query_row(check, [], |row| row.get(0))).await?;
        let damage = verdict.filter(|verdict| verdict != "ok").map(|verdict| napbox_base::one_line(&verdict));
        ensure!(
            damage.is_none(),
            "the database in {} is damaged: {}",
            self.0.state_dir.display(),
            damage.unwrap_or_default()
        );
        Ok(())
    }
}
