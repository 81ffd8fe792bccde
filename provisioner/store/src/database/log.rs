//! Empties the write-ahead log: to erase the secrets in it, and to leave a short one to the next process.
//!
//! A process reads all of the log as it starts, and must sync the disk to begin a new one. Both would keep a client
//! waiting, so a log is left behind, and a short one.
//!
//! While another process reads, the old pages must stay. So a change that drops a secret leaves a row in
//! `dropped_secrets`, and this process, or else the next, tries again until the log could be emptied.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use rusqlite::Connection;

use super::{BUSY_TIMEOUT, Database};

const SHORT_BYTES: u64 = 128 << 10;
const RETRY: Duration = Duration::from_millis(100);

impl Database {
    /// For the end of a process, when nobody waits for the disk. It waits for no other process.
    pub fn shorten_log(&self) {
        if let Some(connection) = &*self.connection.lock() {
            try_to_erase(connection);
            if self.log_path.metadata().is_ok_and(|log| log.len() > SHORT_BYTES) {
                // The statement changes nothing, and begins the new log.
                empty_and_run(connection, "PRAGMA application_id = 0").ok();
            }
        }
    }

    pub fn erase_secrets_if_open(self: &Arc<Self>) {
        if let Some(connection) = &*self.connection.lock() {
            self.erase_dropped_secrets(connection);
        }
    }

    /// Does it now if no other process is in the way, and otherwise as soon as none is.
    pub(super) fn erase_dropped_secrets(self: &Arc<Self>, connection: &Connection) {
        // The flag changes only under the connection's lock.
        if try_to_erase(connection) || self.is_waiting_to_erase.swap(true, Ordering::Relaxed) {
            return;
        }
        let database = Arc::downgrade(self);
        let waiting = thread::Builder::new().spawn(move || {
            loop {
                thread::sleep(RETRY);
                let Some(database) = database.upgrade() else { return };
                let connection = database.connection.lock();
                if connection.as_ref().is_none_or(try_to_erase) {
                    return database.is_waiting_to_erase.store(false, Ordering::Relaxed);
                }
            }
        });
        self.is_waiting_to_erase.store(waiting.is_ok(), Ordering::Relaxed);
    }
}

/// Tells whether nothing is left to erase.
fn try_to_erase(connection: &Connection) -> bool {
    let erase = || match connection.query_row("SELECT max(serial) FROM dropped_secrets", [], |row| row.get(0))? {
        None::<i64> => Ok(true),
        Some(last) => empty_and_run(connection, &format!("DELETE FROM dropped_secrets WHERE serial <= {last}")),
    };
    erase().inspect_err(|error| tracing::debug!("cannot erase a dropped secret yet: {error}")).unwrap_or(false)
}

/// Empties the log and then runs `statement`, unless that means waiting for another process. Tells whether it did.
fn empty_and_run(connection: &Connection, statement: &str) -> rusqlite::Result<bool> {
    connection.busy_timeout(Duration::ZERO)?;
    let is_blocked = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
    let outcome = match is_blocked {
        Ok(false) => connection.execute_batch(statement).map(|()| true),
        blocked => blocked.map(|_| false),
    };
    connection.busy_timeout(BUSY_TIMEOUT).and(outcome)
}
