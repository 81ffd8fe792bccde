//! Whether the keeper can supervise changes to files' metadata, and sockets, on this host.

use std::os::fd::AsRawFd;
use std::sync::LazyLock;

use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

const PTRACE_SCOPE: &str = "/proc/sys/kernel/yama/ptrace_scope";

/// What the sandbox can do without supervision, and why. Cached, so that the status and each start agree.
pub fn gap() -> Option<&'static str> {
    static GAP: LazyLock<Option<&str>> = LazyLock::new(find_gap);
    *GAP
}

/// Whether the keeper can take hold of a sandbox's sockets, which a container's usual filter forbids.
pub fn reaches_sockets() -> bool {
    static REACHES: LazyLock<bool> = LazyLock::new(|| {
        let own = pidfd_open(getpid(), PidfdFlags::empty());
        own.and_then(|own| pidfd_getfd(&own, own.as_raw_fd(), PidfdGetfdFlags::empty())).is_ok()
    });
    gap().is_none() && *REACHES
}

fn find_gap() -> Option<&'static str> {
    // Above 1, not even an ancestor may read a process's memory without a capability.
    let scope = std::fs::read_to_string(PTRACE_SCOPE).ok().and_then(|scope| scope.trim().parse::<u8>().ok());
    if scope.is_some_and(|scope| scope > 1) {
        return Some(
            "It can change the mode, owner, times and attributes of your outside files, since \
             kernel.yama.ptrace_scope is above 1. The backends bubblewrap and docker prevent that.",
        );
    }
    // A filter belongs to its thread, and ends with it.
    let listens = std::thread::Builder::new().spawn(try_to_listen).is_ok_and(|thread| thread.join().unwrap_or(false));
    (!listens).then_some(
        "It can change the mode, owner, times and attributes of your outside files, since napbox may have no seccomp \
         listener here, as in a container or sandbox that has its own. The backends bubblewrap and docker prevent that.",
    )
}

#[allow(unsafe_code)]
fn try_to_listen() -> bool {
    let mut allow = libc::sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };
    let program = libc::sock_fprog { len: 1, filter: &raw mut allow };
    let operation = libc::SECCOMP_SET_MODE_FILTER;
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    rustix::thread::set_no_new_privs(true).ok();
    // SAFETY: the kernel only reads the program, and the descriptor that is closed is the one that it has just made.
    unsafe {
        let listener = libc::syscall(libc::SYS_seccomp, operation, flags, &raw const program);
        listener >= 0 && libc::close(listener as libc::c_int) == 0
    }
}
