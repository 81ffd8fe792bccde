//! The processor time that the sandbox has used.

use std::time::Duration;

use super::descendants::{Selection, read_process, with_zombies};

/// `USER_HZ`, the unit of the times in /proc.
const TICK: Duration = Duration::from_millis(10);

/// That of the gateway and of all that it started, living or ended. This blocks.
///
/// The kernel adds an ended process's time to whoever reaps it, and the gateway reaps the orphans.
pub fn cpu_time() -> Duration {
    // First, so that a child which is reaped meanwhile is missed once, and is never counted twice.
    let own = read_process(&std::process::id().to_string());
    let others = if super::idle_time().is_zero() { with_zombies(Selection::Everything) } else { Vec::new() };
    TICK.mul_f64(own.iter().chain(&others).map(|process| process.cpu_ticks as f64).sum())
}
