//! Reads a program's two output pipes, and knows when its own output is complete.

use std::time::Duration;

use napbox_shared::protocol::Stream;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::time::Instant;

const CHUNK_BYTES: usize = 64 << 10;
/// How long after an exit to wait for a child that still holds a pipe, such as the `tee` of `> >(tee log)`.
const LINGER: Duration = Duration::from_millis(50);

/// The pipes that are still open, by [`Stream`].
pub struct OutputPipes([Option<pipe::Receiver>; 2]);

impl OutputPipes {
    pub fn new(stdout: pipe::Receiver, stderr: pipe::Receiver) -> Self {
        Self([Some(stdout), Some(stderr)])
    }

    /// The next bytes on either pipe; `None` once both have closed. Cancel-safe.
    pub async fn next(&mut self) -> Option<(Stream, Vec<u8>)> {
        let [stdout, stderr] = &mut self.0;
        tokio::select! {
            Some(bytes) = read(stdout) => Some((Stream::Stdout, bytes)),
            Some(bytes) = read(stderr) => Some((Stream::Stderr, bytes)),
            else => None,
        }
    }

    /// The program's next write to `stream` fails, as if its reader had left.
    pub fn close(&mut self, stream: Stream) {
        self.0[stream as usize] = None;
    }

    /// What is left to read now that the program has exited.
    pub fn after_exit(&mut self) -> Drain<'_> {
        let unread = |pipe: &pipe::Receiver| rustix::io::ioctl_fionread(pipe).unwrap_or(0);
        let pending = self.0.each_ref().map(|pipe| pipe.as_ref().map_or(0, unread));
        Drain { pipes: self, pending, deadline: Instant::now() + LINGER }
    }
}

/// Reads everything that was in the pipes at exit, however slowly, and what children write just afterwards.
pub struct Drain<'a> {
    pipes: &'a mut OutputPipes,
    pending: [u64; 2],
    deadline: Instant,
}

impl Drain<'_> {
    pub async fn next(&mut self) -> Option<(Stream, Vec<u8>)> {
        for stream in [Stream::Stdout, Stream::Stderr] {
            let pending = &mut self.pending[stream as usize];
            if *pending > 0
                && let Some(bytes) = read(&mut self.pipes.0[stream as usize]).await
            {
                *pending = pending.saturating_sub(bytes.len() as u64);
                return Some((stream, bytes));
            }
        }
        // A timeout alone would never fire on a child that writes without pause.
        if Instant::now() >= self.deadline {
            return None;
        }
        tokio::time::timeout_at(self.deadline, self.pipes.next()).await.ok()?
    }
}

/// Reads from `slot`'s pipe, and empties the slot at its end. An idle pipe holds no buffer.
async fn read(slot: &mut Option<pipe::Receiver>) -> Option<Vec<u8>> {
    let pipe = slot.as_mut()?;
    let mut bytes = Vec::new();
    if pipe.readable().await.is_ok() {
        bytes.reserve_exact(CHUNK_BYTES);
        pipe.read_buf(&mut bytes).await.ok();
    }
    if bytes.is_empty() {
        *slot = None;
        return None;
    }
    Some(bytes)
}
