//! Reads a program's output pipes, and knows when its own output is complete.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use napbox_shared::protocol::Stream;
use tokio::net::unix::pipe;
use tokio::time::Instant;

const CHUNK_BYTES: usize = 64 << 10;
/// How long after an exit to wait for a child that still holds a pipe, such as the `tee` of `> >(tee log)`.
const LINGER: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct OutputPipes {
    /// Those that are still open, by [`Stream`].
    pipes: [Option<Arc<pipe::Receiver>>; 2],
    /// These finish in the order in which the pipes became readable, which `select!` would not keep.
    reads: FuturesUnordered<BoxFuture<'static, (Stream, Vec<u8>)>>,
}

impl OutputPipes {
    /// A terminal has no `stderr` of its own.
    pub fn new(stdout: pipe::Receiver, stderr: Option<pipe::Receiver>) -> Self {
        let mut pipes = Self { pipes: [Some(stdout.into()), stderr.map(Arc::new)], ..Self::default() };
        pipes.start_reading(Stream::Stdout);
        pipes.start_reading(Stream::Stderr);
        pipes
    }

    /// The next bytes on either pipe; `None` once both have closed. Cancel-safe.
    pub async fn next(&mut self) -> Option<(Stream, Vec<u8>)> {
        loop {
            let (stream, bytes) = self.reads.next().await?;
            if !bytes.is_empty() {
                self.start_reading(stream);
                return Some((stream, bytes));
            }
            self.pipes[stream as usize] = None;
        }
    }

    /// The program's next write to `stream` fails, as if its reader had left.
    pub fn close(&mut self, stream: Stream) {
        self.pipes[stream as usize] = None;
        self.reads.clear();
        self.start_reading(Stream::Stdout);
        self.start_reading(Stream::Stderr);
    }

    /// What is left to read now that the program has exited.
    pub fn after_exit(&mut self) -> Drain<'_> {
        Drain { deadline: Instant::now() + LINGER, ..self.written_so_far() }
    }

    /// What is in the pipes now.
    pub fn written_so_far(&mut self) -> Drain<'_> {
        let unread = |pipe: &Arc<pipe::Receiver>| rustix::io::ioctl_fionread(&**pipe).unwrap_or(0);
        let pending = self.pipes.each_ref().map(|pipe| pipe.as_ref().map_or(0, unread));
        Drain { pipes: self, pending, deadline: Instant::now() }
    }

    fn start_reading(&mut self, stream: Stream) {
        if let Some(pipe) = self.pipes[stream as usize].clone() {
            self.reads.push(Box::pin(async move { (stream, read(&pipe).await) }));
        }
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
        if self.pending != [0, 0] {
            let (stream, bytes) = self.pipes.next().await?;
            self.pending[stream as usize] = self.pending[stream as usize].saturating_sub(bytes.len() as u64);
            return Some((stream, bytes));
        }
        // A timeout alone would never fire on a child that writes without pause.
        if Instant::now() >= self.deadline {
            return None;
        }
        tokio::time::timeout_at(self.deadline, self.pipes.next()).await.ok()?
    }
}

/// Gives nothing at the pipe's end. An idle pipe holds no buffer.
async fn read(pipe: &pipe::Receiver) -> Vec<u8> {
    // Otherwise a program that writes without pause would keep the only thread.
    tokio::task::coop::consume_budget().await;
    while pipe.readable().await.is_ok() {
        let mut bytes = Vec::with_capacity(CHUNK_BYTES);
        if !pipe.try_read_buf(&mut bytes).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock) {
            return bytes;
        }
    }
    Vec::new()
}
