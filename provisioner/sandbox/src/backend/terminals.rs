//! Gives terminals to a sandbox that must not open any, since Landlock cannot tell a new one from the user's others.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use napbox_shared::terminal::open_terminal;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

/// The host's end of the gateway's standard error, which is a socket.
pub struct TerminalSender(pub(super) UnixStream);

impl TerminalSender {
    pub fn send_one(&self) -> io::Result<()> {
        let ends = open_terminal()?;
        let ends = ends.each_ref().map(AsFd::as_fd);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&ends));
        Ok(sendmsg(&self.0, &[IoSlice::new(&[0])], &mut control, SendFlags::DONTWAIT).map(drop)?)
    }
}
