//! This process's own streams and signals, for `napbox exec` to pass on.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;

use bytes::{Buf, Bytes};
use napbox_shared::protocol::exec::{Signal, Stream};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use tokio::signal::unix::{SignalKind, signal};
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
    tokio::task::spawn_blocking(write_all).await?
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

/// The signals that ask this process to stop, less those that it was started ignoring, as under `nohup`.
pub fn listen_for_signals() -> io::Result<mpsc::UnboundedReceiver<Signal>> {
    let (sender, signals) = mpsc::unbounded_channel();
    for kind in [Signal::Hangup, Signal::Interrupt, Signal::Terminate] {
        if is_ignored(kind) {
            continue;
        }
        let mut arrivals = signal(SignalKind::from_raw(kind as i32))?;
        let sender = sender.clone();
        tokio::spawn(async move { while arrivals.recv().await.is_some() && sender.send(kind).is_ok() {} });
    }
    Ok(signals)
}

#[allow(unsafe_code)]
fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action this only fills in the old one, and zeroes are a valid `sigaction` anyway.
    unsafe {
        libc::sigaction(signal as i32, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}
