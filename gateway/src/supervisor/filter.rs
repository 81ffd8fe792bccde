//! The seccomp program that picks out the calls for the supervisor. seccompiler cannot ask for notifications.

use std::mem::offset_of;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, seccomp_data, sock_filter};

use super::calls::{ATTRIBUTE_IOCTLS, NEWEST_KNOWN, SUPERVISED};
use super::libreoffice::ACCESS;

/// In the kernel's audit numbers. The host refuses `local` on any processor but these.
const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") {
    0xc000_003e
} else if cfg!(target_arch = "aarch64") {
    0xc000_00b7
} else {
    0xc000_00f3
};

pub fn program(has_loopback: bool) -> Vec<sock_filter> {
    let allow = give(libc::SECCOMP_RET_ALLOW);
    let notify = give(libc::SECCOMP_RET_USER_NOTIF);
    // Its lower half, which is all that the kernel reads of a request or of flags.
    let argument = |index: usize| load(offset_of!(seccomp_data, args) + index * size_of::<u64>());
    let second_argument = argument(1);

    let mut program = vec![load(offset_of!(seccomp_data, arch))];
    program.extend([jump(BPF_JEQ, ARCHITECTURE, 1, 0), give(libc::SECCOMP_RET_KILL_PROCESS)]);
    program.push(load(offset_of!(seccomp_data, nr)));
    // A later kernel may add another way to change a file. This also covers the x32 numbers.
    program.extend(when(BPF_JGT, NEWEST_KNOWN as u32, &[fail(libc::ENOSYS)]));
    program.extend(SUPERVISED.iter().flat_map(|call| when(BPF_JEQ, *call as u32, &[notify])));

    let requests = ATTRIBUTE_IOCTLS.iter().flat_map(|(request, _)| when(BPF_JEQ, *request, &[notify]));
    let ioctl: Vec<_> = [second_argument].into_iter().chain(requests).chain([allow]).collect();
    program.extend(when(BPF_JEQ, libc::SYS_ioctl as u32, &ioctl));

    let asks_to_write = when(BPF_JEQ, libc::W_OK as u32, &[notify]);
    program.extend(when(BPF_JEQ, ACCESS.0 as u32, &[&[argument(ACCESS.1 + 1)], &asks_to_write[..], &[allow]].concat()));

    if has_loopback {
        let on = |call: libc::c_long, steps: &[&[sock_filter]]| {
            when(BPF_JEQ, call as u32, &[steps.concat(), vec![allow]].concat())
        };
        let [inet, inet6] = [libc::AF_INET, libc::AF_INET6].map(|family| when(BPF_JEQ, family as u32, &[notify]));
        program.extend(on(libc::SYS_socket, &[&[argument(0)], &inet, &inet6]));
        program.extend([libc::SYS_bind, libc::SYS_connect].iter().flat_map(|call| on(*call, &[&[notify]])));
        // TCP Fast Open connects as it sends, past both the supervisor and Landlock.
        let refuse = [fail(libc::EOPNOTSUPP)];
        for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
            program.extend(on(call, &[&[argument(flags)], &when(BPF_JSET, libc::MSG_FASTOPEN as u32, &refuse)]));
        }
        let defers = [&[argument(2)], &when(BPF_JEQ, libc::TCP_FASTOPEN_CONNECT as u32, &refuse)[..]].concat();
        program.extend(on(libc::SYS_setsockopt, &[&[second_argument], &when(BPF_JEQ, libc::SOL_TCP as u32, &defers)]));
    }

    // The kernel refuses a second listener only while the first is open. After that, the sandbox's would be asked.
    let listening = when(BPF_JSET, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32, &[fail(libc::EBUSY)]);
    program.extend(when(BPF_JEQ, libc::SYS_seccomp as u32, &[&[second_argument], &listening[..]].concat()));
    program.push(allow);
    program
}

/// Runs `then` if the loaded word compares so with `value`.
fn when(comparison: u32, value: u32, then: &[sock_filter]) -> Vec<sock_filter> {
    [&[jump(comparison, value, 0, then.len() as u8)], then].concat()
}

fn jump(comparison: u32, value: u32, if_so: u8, if_not: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | comparison) as u16, jt: if_so, jf: if_not, k: value }
}

fn load(offset: usize) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset as u32 }
}

fn give(action: u32) -> sock_filter {
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: action }
}

fn fail(error_number: i32) -> sock_filter {
    give(libc::SECCOMP_RET_ERRNO | error_number.cast_unsigned())
}
