//! Drains a program's stream, so that the program never blocks on it, and keeps its end.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::task::AbortOnDropHandle;

use crate::task;

const KEPT_BYTES: usize = 2048;

/// The end of a stream. Dropping it closes the stream.
pub struct Tail {
    bytes: Arc<Mutex<VecDeque<u8>>>,
    draining: AbortOnDropHandle<()>,
}

impl Tail {
    pub fn follow(mut stream: impl AsyncRead + Send + Unpin + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(VecDeque::new()));
        let kept = bytes.clone();
        let draining = task::spawn(async move {
            let mut piece = vec![0; 8192];
            while let Ok(length @ 1..) = stream.read(&mut piece).await {
                let mut kept = kept.lock();
                kept.extend(&piece[..length]);
                let excess = kept.len().saturating_sub(KEPT_BYTES);
                kept.drain(..excess);
            }
        });
        Self { bytes, draining: AbortOnDropHandle::new(draining) }
    }

    /// The text, once the stream has ended or `timeout` has passed.
    pub async fn finish(self, timeout: Duration) -> String {
        tokio::time::timeout(timeout, self.draining).await.ok();
        String::from_utf8_lossy(self.bytes.lock().make_contiguous()).into_owned()
    }
}
