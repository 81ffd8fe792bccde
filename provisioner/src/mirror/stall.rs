//! Gives up on a transfer that has stopped, however long one that goes on may take.

use std::io::{self, Read, Write};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// A stream that counts each read and write.
pub struct Counted<S>(pub S, pub Arc<AtomicU64>);

impl<S: Read> Read for Counted<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.fetch_add(1, Ordering::Relaxed);
        self.0.read(buffer)
    }
}

impl<S: Write> Write for Counted<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.fetch_add(1, Ordering::Relaxed);
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// `None` once `count` has stood still for a whole `timeout`.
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
        let (count, second) = (Arc::new(AtomicU64::new(0)), Duration::from_secs(1));
        let transfer = async |pause| {
            for _ in 0..100 {
                Counted(io::sink(), count.clone()).write_all(b"x").unwrap();
                tokio::time::sleep(pause).await;
            }
        };
        assert_eq!(unless_stalled(&count, 2 * second, transfer(second)).await, Some(()));
        assert_eq!(unless_stalled(&count, 2 * second, transfer(5 * second)).await, None);
    }
}
