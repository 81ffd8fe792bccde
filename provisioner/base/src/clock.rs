//! Timestamp formats.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Zero for a time before 1970.
pub fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// Milliseconds since the Unix epoch, as the database and the dashboard expect.
pub fn milliseconds(time: SystemTime) -> i64 {
    since_epoch(time).as_millis() as i64
}

pub fn now_ms() -> i64 {
    milliseconds(SystemTime::now())
}

pub fn now_us() -> i64 {
    since_epoch(SystemTime::now()).as_micros() as i64
}

/// In UTC, to the second.
pub fn rfc3339(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}
