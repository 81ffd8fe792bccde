//! What holds up a start. Its timeout may strike at any moment, so a backend tells the cause as soon as it knows one.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Result, anyhow};

tokio::task_local! {
    static LAST: RefCell<Option<String>>;
}

/// Does nothing outside the task of a start.
pub fn note(obstacle: String) {
    LAST.try_with(|last| last.replace(Some(obstacle))).ok();
}

/// For when the start has got past what was noted.
pub fn clear() {
    LAST.try_with(RefCell::take).ok();
}

/// Drops `start` after `limit`, and then fails with the last obstacle that it noted.
pub async fn ready_within<T>(limit: Duration, start: impl Future<Output = T>) -> Result<T> {
    let timed = async {
        tokio::time::timeout(limit, start).await.map_err(|_| {
            let cause = LAST.with(RefCell::take).map(|last| format!(" (last obstacle: {last})")).unwrap_or_default();
            let limit = humantime::format_duration(limit);
            anyhow!("it was not ready within {limit}{cause}; run `napbox doctor`, or raise `timeout` under [sandbox]")
        })
    };
    LAST.scope(RefCell::default(), timed).await
}
