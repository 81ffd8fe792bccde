//! Keeps a sandbox from changing the mode, owner, times and attributes of files that are not its own, and gives it a
//! [loopback] of its own.
//!
//! Landlock has no rule for these, so a seccomp filter hands each such call to a thread of the keeper. The keeper has
//! the sandbox's user and Landlock rules and no capabilities, so it can do nothing that the caller could not. It is
//! an ancestor of every caller, which Yama demands of one that reads their memory.
//!
//! A caller can change its memory, its descriptors and its symlinks while it waits. So its call is never let through:
//! the arguments are copied, the file is opened once, and that descriptor is both checked and changed.

mod caller;
mod calls;
mod change;
mod filter;
mod libreoffice;
mod listener;
mod lookup;
mod loopback;
mod own_files;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use caller::Caller;
use calls::Target;
pub use listener::Handover;
use listener::{Answer, Listener, Notification};
pub use loopback::connected_socket;
use own_files::OwnFiles;

/// A limit on memory counts the whole stack.
const STACK_BYTES: usize = 256 << 10;

pub struct Supervisor {
    own: OwnFiles,
    receiver: OwnedFd,
}

impl Supervisor {
    /// The command must run the [`Handover`] between its fork and its exec.
    pub fn new(writable: &[&Path], shared_memory: Option<&Path>, has_loopback: bool) -> Result<(Self, Handover)> {
        let own = OwnFiles::open(writable, shared_memory)?;
        let (handover, receiver) = Handover::new(filter::program(has_loopback))?;
        Ok((Self { own, receiver }, handover))
    }

    /// Answers in the background. Should that ever end, the listener closes and the calls fail.
    pub fn start(self, gateway: Pid) -> Result<()> {
        let listener = Arc::new(Listener::receive(&self.receiver).context("cannot take over the seccomp listener")?);
        let gateway = Gateway { pid: gateway, handle: pidfd_open(gateway, PidfdFlags::empty())? };
        let supervise = move || {
            while let Ok(call) = listener.next() {
                let answer = if calls::is_fchmod_or_fchown(&call) && gateway.has_thread(call.thread) {
                    Answer::Proceed
                } else if loopback::CALLS.contains(&call.number) {
                    let Some(answer) = loopback::answer(&call, &listener) else { continue };
                    answer
                } else if call.number == libreoffice::ACCESS.0 {
                    libreoffice::answer_access(&call, &self.own)
                } else {
                    Answer::Done(handle(&call, &listener, &self.own))
                };
                listener.answer(&call, answer);
            }
        };
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(supervise);
        thread.map(drop).context("cannot start the thread that guards outside files; raise `pids`")
    }
}

fn handle(call: &Notification, listener: &Listener, own: &OwnFiles) -> Result<(), Errno> {
    let caller = Caller::open(call.thread)?;
    // Until now the thread could have ended, and its id gone to another.
    listener.ensure_waiting(call)?;
    let (target, change) = calls::decode(call, &caller)?;
    let mut file = match &target {
        Target::OpenFile(number) => caller.open_file(*number)?,
        Target::Descriptor(number) => caller.descriptor(*number)?,
        Target::Path(path) => lookup::find(&caller, path)?,
    };
    let mut is_own = own.includes(&file);
    if is_own == Err(Errno::NAMETOOLONG) {
        let mut folder = None;
        if let Target::Path(path) = &target {
            (file, folder) = lookup::walk(&caller, path)?;
        }
        is_own = own.includes_at_any_depth(folder.as_ref().unwrap_or(&file));
    }
    if is_own? { change.apply(&file) } else { Err(Errno::PERM) }
}

/// The gateway is not dumpable, so its calls cannot be inspected. They need not be: nothing can take it over, and it
/// uses `fchmod` and `fchown` only on files that it has just created.
struct Gateway {
    pid: Pid,
    handle: OwnedFd,
}

impl Gateway {
    #[allow(unsafe_code)]
    fn has_thread(&self, thread: u32) -> bool {
        // SAFETY: the call takes numbers alone, and the signal 0 is not sent.
        let is_in_process = unsafe { libc::syscall(libc::SYS_tgkill, self.pid.as_raw_pid(), thread, 0) } == 0;
        // Once the gateway has ended, its id may be another's.
        is_in_process && poll(&mut [PollFd::new(&self.handle, PollFlags::IN)], Some(&Timespec::default())) == Ok(0)
    }
}

/// Leads to the very file that `file` is open on, even if that is a symlink. Most calls take no `O_PATH` descriptor.
fn path_to(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// The outcome of a call that was made through libc.
fn checked(returned: libc::c_long) -> Result<libc::c_long, Errno> {
    if returned >= 0 {
        Ok(returned)
    } else {
        Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))
    }
}
