//! This process's own streams, for `napbox exec` to pass on.

use std::io;
use std::os::fd::BorrowedFd;

use bytes::{Buf, Bytes};
use napbox_shared::protocol::Stream;
use napbox_shared::task;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use tokio::sync::mpsc;

const INPUT_CHUNK_BYTES: usize = 64 << 10;

/// Reads the standard input on a thread of its own, since such a read cannot be interrupted.
pub fn read_input() -> mpsc::Receiver<Bytes> {
    let (sender, chunks) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut buffer = vec![0; INPUT_CHUNK_BYTES];
        let stdin = rustix::stdio::stdin();
        while let Ok(count @ 1..) = when_ready(stdin, PollFlags::IN, || rustix::io::read(stdin, &mut buffer[..]))
            && sender.blocking_send(Bytes::copy_from_slice(&buffer[..count])).is_ok()
        {}
    });
    chunks
}

pub async fn write(stream: Stream, mut bytes: Bytes) -> io::Result<()> {
    let output = match stream {
        Stream::Stdout => rustix::stdio::stdout(),
        Stream::Stderr => rustix::stdio::stderr(),
    };
    let write_all = move || {
        while !bytes.is_empty() {
            let count = when_ready(output, PollFlags::OUT, || rustix::io::write(output, &bytes))?;
            bytes.advance(count);
        }
        Ok(())
    };
    task::spawn_blocking(write_all).await?
}

/// Blocks even on a stream that the parent process made non-blocking.
fn when_ready(
    stream: BorrowedFd<'_>,
    readiness: PollFlags,
    mut transfer: impl FnMut() -> Result<usize, Errno>,
) -> io::Result<usize> {
    loop {
        match transfer() {
            Err(Errno::AGAIN | Errno::INTR) => {
                poll(&mut [PollFd::from_borrowed_fd(stream, readiness)], None).ok();
            }
            outcome => return Ok(outcome?),
        }
    }
}
