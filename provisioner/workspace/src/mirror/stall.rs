//! Times out a transfer that stops making progress, without limiting its total duration.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// Returns `None` if `count` does not change for a whole `timeout`.
pub async fn unless_stalled<T>(count: &AtomicU64, timeout: Duration, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    loop {
        let before = count.load(Ordering::Relaxed);
        match tokio::time::timeout(timeout, &mut work).await {
            Ok(outcome) => return Some(outcome),
            Err(_) if count.load(Ordering::Relaxed) == before => return None,
            Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_transfer_ends_and_a_stalled_one_is_given_up() {
        let count = AtomicU64::new(0);
        let second = Duration::from_secs(1);
        let transfer = async |pause| {
            for _ in 0..100 {
                count.fetch_add(1, Ordering::Relaxed);
                tokio::time::sleep(pause).await;
            }
        };
        assert_eq!(unless_stalled(&count, 2 * second, transfer(second)).await, Some(()));
        assert_eq!(unless_stalled(&count, 2 * second, transfer(5 * second)).await, None);
    }
}
