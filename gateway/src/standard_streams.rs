//! The link on descriptors 0 and 1.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use napbox_shared::link::ByteStream;
use tokio::net::unix::pipe;

/// Moves the link off those descriptors, so that no child inherits it and no stray print corrupts it.
pub fn take() -> io::Result<impl ByteStream> {
    let input = pipe::Receiver::from_owned_fd_unchecked(pollable_copy(io::stdin().as_fd())?)?;
    let output = pipe::Sender::from_owned_fd_unchecked(pollable_copy(io::stdout().as_fd())?)?;
    release()?;
    Ok(tokio::io::join(input, output))
}

/// Puts /dev/null on descriptors 0 and 1.
pub fn release() -> io::Result<()> {
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    Ok(rustix::stdio::dup2_stdout(&null)?)
}

/// Some engines give a socket, which reads and writes like a pipe.
fn pollable_copy(stream: BorrowedFd<'_>) -> io::Result<std::os::fd::OwnedFd> {
    let kind = rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(stream)?.st_mode);
    if !kind.is_fifo() && !kind.is_socket() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    rustix::fs::fcntl_setfl(stream, rustix::fs::OFlags::NONBLOCK)?;
    stream.try_clone_to_owned()
}
