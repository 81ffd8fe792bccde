//! The kernel's end of seccomp notifications, for which rustix has no calls.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
};

use super::checked;

/// Has caller and supervisor take turns on one processor. From Linux 6.6.
const SYNC_WAKE_UP: libc::c_ulong = 1;

/// Puts a forked child under the filter, and sends the listener to its parent.
pub struct Handover {
    program: Vec<libc::sock_filter>,
    sender: OwnedFd,
}

impl Handover {
    /// Also gives the socket for [`Listener::receive`].
    pub(super) fn new(program: Vec<libc::sock_filter>) -> Result<(Self, OwnedFd)> {
        let (sender, receiver) = socketpair(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        Ok((Self { program, sender }, receiver))
    }

    pub fn run(&self) -> Result<()> {
        // From Linux 5.19 a signal need not interrupt a call that is being carried out.
        let listener = match self.install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
            Err(Errno::INVAL) => self.install(0),
            installed => installed,
        }?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let listeners = [listener.as_fd()];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        attached.push(SendAncillaryMessage::ScmRights(&listeners));
        sendmsg(&self.sender, &[IoSlice::new(&[0])], &mut attached, SendFlags::empty()).map(drop)
    }

    #[allow(unsafe_code)]
    fn install(&self, flags: libc::c_ulong) -> Result<OwnedFd> {
        let program = libc::sock_fprog { len: self.program.len() as u16, filter: self.program.as_ptr().cast_mut() };
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: the kernel only reads the program, and returns a new descriptor that nothing else owns.
        unsafe {
            let listener = libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program);
            Ok(OwnedFd::from_raw_fd(checked(listener)? as RawFd))
        }
    }
}

/// A call that waits for its answer.
#[derive(Clone)]
pub struct Notification {
    id: u64,
    pub thread: u32,
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

pub enum Answer {
    /// The caller gets this outcome, and the kernel does nothing.
    Done(Result<()>),
    /// The caller gets this as a new descriptor, which it closes on exec if that is set.
    Descriptor(OwnedFd, bool),
    /// The kernel runs the call, with whatever its arguments mean by then.
    Proceed,
}

pub struct Listener(OwnedFd);

#[allow(unsafe_code)]
impl Listener {
    /// To be called once the child has run its [`Handover`].
    pub fn receive(socket: &OwnedFd) -> Result<Self> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
        recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut attached, flags)?;
        let Some(RecvAncillaryMessage::ScmRights(mut received)) = attached.drain().next() else {
            return Err(Errno::BADMSG);
        };
        let listener = received.next().ok_or(Errno::BADMSG)?;
        // SAFETY: this request takes a number, and no memory. Where it fails, calls are only slower.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Ok(Self(listener))
    }

    /// Waits for a call. Fails once no process is left to make one.
    pub fn next(&self) -> Result<Notification> {
        loop {
            let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
            let mut call = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
            // SAFETY: the kernel fills in the structure, whose size is part of the request.
            let returned = unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) };
            match checked(returned.into()) {
                Ok(_) => {
                    let libc::seccomp_notif { id, pid, data, .. } = call;
                    return Ok(Notification { id, thread: pid, number: data.nr.into(), arguments: data.args });
                }
                // A signal has reached this thread or the caller.
                Err(Errno::INTR | Errno::NOENT) if !self.has_no_callers() => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub fn ensure_waiting(&self, call: &Notification) -> Result<()> {
        // SAFETY: the kernel reads the id, whose size is part of the request.
        let returned =
            unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const call.id) };
        checked(returned.into()).map(drop)
    }

    pub fn answer(&self, call: &Notification, answer: Answer) {
        let (error, flags) = match answer {
            Answer::Done(outcome) => (outcome.err().map_or(0, |error| -error.raw_os_error()), 0),
            Answer::Descriptor(descriptor, closes_on_exec) => match self.send(call, &descriptor, closes_on_exec) {
                Ok(()) => return,
                Err(error) => (-error.raw_os_error(), 0),
            },
            Answer::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        };
        let response = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
        // SAFETY: the kernel reads the structure, whose size is part of the request. It fails if the caller has left.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response) };
    }

    /// Answers the call with the descriptor's number in the caller.
    fn send(&self, call: &Notification, descriptor: &OwnedFd, closes_on_exec: bool) -> Result<()> {
        let addition = libc::seccomp_notif_addfd {
            id: call.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: descriptor.as_raw_fd().cast_unsigned(),
            newfd: 0,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 },
        };
        // SAFETY: the kernel reads the structure, whose size is part of the request.
        let returned = unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const addition) };
        checked(returned.into()).map(drop)
    }

    fn has_no_callers(&self) -> bool {
        let mut watched = [PollFd::new(&self.0, PollFlags::IN)];
        poll(&mut watched, Some(&Timespec::default())).is_ok() && watched[0].revents().contains(PollFlags::HUP)
    }
}
