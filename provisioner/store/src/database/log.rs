//! Truncates the write-ahead log (WAL), to erase secrets from it and to keep the next startup fast.
//!
//! A process reads the whole WAL at startup, and creating a new WAL needs an fsync. Both would delay the first client,
//! so a process leaves a short WAL behind when it exits.
//!
//! The WAL cannot be truncated while another process reads it. So a change that deletes a secret adds a row to
//! `dropped_secrets`, and this process or the next retries until the truncation succeeds.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use rusqlite::Connection;

use super::{BUSY_TIMEOUT, Database};

const SHORT_BYTES: u64 = 128 << 10;
const RETRY: Duration = Duration::from_millis(100);

impl Database {
    /// Called at process exit, when disk I/O delays no client. Never waits for another process.
    pub fn shorten_wal(&self) {
        if let Some(connection) = &*self.connection.lock() {
            try_to_erase(connection);
            if self.log_path.metadata().is_ok_and(|log| log.len() > SHORT_BYTES) {
                // A no-op write that starts the new WAL.
                empty_and_run(connection, "PRAGMA application_id = 0").ok();
            }
        }
    }

    pub fn erase_secrets_if_open(self: &Arc<Self>) {
        if let Some(connection) = &*self.connection.lock() {
            // A read on this process's other connection would block the checkpoint.
            let _no_reads = self.opened.get().map(|opened| opened.reader.lock());
            self.erase_dropped_secrets(connection);
        }
    }

    /// Erases now or, if another process blocks the checkpoint, retries on a background thread.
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

/// Returns true if nothing is left to erase.
fn try_to_erase(connection: &Connection) -> bool {
    let erase = || match connection.query_row("SELECT max(serial) FROM dropped_secrets", [], |row| row.get(0))? {
        None::<i64> => Ok(true),
        Some(last) => empty_and_run(connection, &format!("DELETE FROM dropped_secrets WHERE serial <= {last}")),
    };
    erase().inspect_err(|error| tracing::debug!("cannot erase a dropped secret yet: {error}")).unwrap_or(false)
}

/// Truncates the WAL and then runs `statement`. Returns false instead of waiting for another process.
fn empty_and_run(connection: &Connection, statement: &str) -> rusqlite::Result<bool> {
    connection.busy_timeout(Duration::ZERO)?;
    let is_blocked = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
    let outcome = match is_blocked {
        Ok(false) => connection.execute_batch(statement).map(|()| true),
        blocked => blocked.map(|_| false),
    };
    connection.busy_timeout(BUSY_TIMEOUT).and(outcome)
}
