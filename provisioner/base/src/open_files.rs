//! Raises this process's limit on open files. Child processes get the original limit.

use std::io;
use std::sync::OnceLock;

use parking_lot::Mutex;
use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::process::Command;

/// At 8 bytes for each.
const MAX_TABLE: u64 = (1 << 16) - 1;

static RESERVED: Mutex<u64> = Mutex::new(0);
/// Set if the limit was raised.
static ORIGINAL: OnceLock<Rlimit> = OnceLock::new();

/// Raises the soft limit by `count` files, up to the hard limit. Returns the resulting limit.
pub fn reserve(count: u64) -> u64 {
    let mut reserved = RESERVED.lock();
    *reserved += count;
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(*reserved);
    if limit.current.is_some_and(|current| current < wanted) {
        ORIGINAL.get_or_init(|| limit);
        setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit }).ok();
    }
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Each time that Linux doubles the table of descriptors, all threads that open one wait, on a busy machine for long.
/// This does it once, ahead of time.
pub fn grow_table(count: u64) {
    fcntl_dupfd_cloexec(io::stderr(), count.saturating_sub(1).min(MAX_TABLE) as _).ok();
}

/// Gives `command` the limit that napbox was started with, since programs that use `select` break above 1024.
#[allow(unsafe_code)]
pub fn restore_for(command: &mut Command) {
    if let Some(&original) = ORIGINAL.get() {
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, original)?)) };
    }
}
