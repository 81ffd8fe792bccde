//! Names the processes that hold a lock: each also locks the one byte of the file whose offset is its pid.
//!
//! `flock` does not tell its holders, and `/proc/locks` skips lines while any program takes or releases a lock.

use std::fs::File;
use std::os::fd::AsRawFd;

use libc::{c_int, off_t};

pub fn add(file: &File) {
    range_lock(file, libc::F_OFD_SETLK, libc::F_RDLCK, own_pid(), 1);
}

pub fn remove(file: &File) {
    range_lock(file, libc::F_OFD_SETLK, libc::F_UNLCK, own_pid(), 1);
}

/// The pid of any other process that has signed `file`.
pub fn find_other(file: &File) -> Option<u32> {
    // A length of 0 has no end.
    [(0, own_pid()), (own_pid() + 1, 0)].into_iter().find_map(|(start, length)| {
        let found = range_lock(file, libc::F_OFD_GETLK, libc::F_WRLCK, start, length)?;
        (c_int::from(found.l_type) == libc::F_RDLCK && found.l_len == 1).then(|| found.l_start.try_into().ok())?
    })
}

fn own_pid() -> off_t {
    std::process::id().into()
}

/// The lock belongs to the open file, so closing another descriptor of this process does not release it.
#[allow(unsafe_code)]
fn range_lock(file: &File, command: c_int, kind: c_int, start: off_t, length: off_t) -> Option<libc::flock> {
    let mut lock =
        libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: start, l_len: length, l_pid: 0 };
    // SAFETY: the descriptor is open, and these commands read and write only `lock`. rustix has no locks on ranges.
    (unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } == 0).then_some(lock)
}
