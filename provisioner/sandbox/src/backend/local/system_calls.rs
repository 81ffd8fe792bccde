//! The seccomp filters of a `local` sandbox, which close what Landlock leaves open.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use landlock::ABI;
use napbox_config::Network;
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule};

/// io_uring makes sockets past the filter. The rest reach the user's keys and the IPC objects of other programs.
#[rustfmt::skip]
const FORBIDDEN: &[i64] = &[
    libc::SYS_io_uring_setup, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key, libc::SYS_shmget,
    libc::SYS_shmat, libc::SYS_shmctl, libc::SYS_msgget, libc::SYS_msgsnd, libc::SYS_msgrcv, libc::SYS_msgctl,
    libc::SYS_semget, libc::SYS_semop, libc::SYS_semtimedop, libc::SYS_semctl, libc::SYS_mq_open, libc::SYS_mq_unlink,
];
/// It stamps a btrfs subvolume through a descriptor that is only open for reading, and only `btrfs receive` needs it.
const SET_RECEIVED_SUBVOLUME: i32 = 0xc0c8_9425_u32.cast_signed();
/// The same with the layout of a 32-bit program, which the kernel takes from any.
const SET_RECEIVED_SUBVOLUME_32: i32 = 0xc0c0_9425_u32.cast_signed();
const SOCKET_TYPE_MASK: u64 = 0xf;
/// x86-64 kernels may offer each call again under this bit, and `ioctl` there under a number of its own.
const X32_BIT: i64 = 0x4000_0000;
const X32_IOCTL: i64 = 514;

/// For each call, the cases in which it is denied. An empty list denies it always.
type Denials = BTreeMap<i64, Vec<SeccompRule>>;

pub fn filters(abi: ABI, network: Network, has_own_loopback: bool) -> Result<Vec<BpfProgram>> {
    let mut forbidden: Denials = FORBIDDEN.iter().map(|call| (*call, Vec::new())).collect();
    // Typing into a terminal.
    let typing = [libc::TIOCSTI as i32, libc::TIOCLINUX as i32];
    let requests = typing.into_iter().chain([SET_RECEIVED_SUBVOLUME, SET_RECEIVED_SUBVOLUME_32]);
    forbidden.insert(libc::SYS_ioctl, requests.map(|request| rule(&[(1, Eq, request)])).collect::<Result<_>>()?);
    // Setting another process's limits, by which the keeper could be starved.
    let new_limits = SeccompCondition::new(2, SeccompCmpArgLen::Qword, Ne, 0)?;
    let of_another = SeccompCondition::new(0, SeccompCmpArgLen::Dword, Ne, 0)?;
    forbidden.insert(libc::SYS_prlimit64, vec![SeccompRule::new(vec![of_another, new_limits])?]);
    if abi < ABI::V3 {
        forbidden.insert(libc::SYS_truncate, Vec::new());
    }
    if abi < ABI::V9 {
        // Landlock cannot tell the sandbox's Unix sockets from a container engine's. A connected pair reaches neither.
        forbidden.insert(libc::SYS_socket, vec![rule(&[(0, Eq, libc::AF_UNIX)])?]);
        let datagrams = [libc::SOCK_DGRAM, libc::SOCK_RAW].map(|kind| rule(&[(1, MaskedEq(SOCKET_TYPE_MASK), kind)]));
        forbidden.insert(libc::SYS_socketpair, datagrams.into_iter().collect::<Result<_>>()?);
    }

    let families: &[i32] = match network {
        // The keeper is under this filter too, and makes these sockets for the sandbox.
        Network::None if has_own_loopback => &[libc::AF_UNIX, libc::AF_INET, libc::AF_INET6],
        Network::None => &[libc::AF_UNIX],
        Network::Open => &[libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK],
    };
    let other_family = rule(&families.iter().map(|family| (0, Ne, *family)).collect::<Vec<_>>())?;
    let unreachable = [libc::SYS_socket, libc::SYS_socketpair].map(|call| (call, vec![other_family.clone()]));
    Ok(vec![compile(forbidden, libc::EPERM)?, compile(unreachable.into(), libc::ENETUNREACH)?])
}

/// `clone3` can start a process in another cgroup, past Landlock. Told that it is missing, programs use `clone`.
pub fn stay_in_cgroup() -> Result<BpfProgram> {
    compile([(libc::SYS_clone3, Vec::new())].into(), libc::ENOSYS)
}

/// Matches when all conditions hold. Each is an argument's index, a comparison and a value.
fn rule(conditions: &[(u8, SeccompCmpOp, i32)]) -> Result<SeccompRule> {
    let conditions = conditions.iter().map(|(index, comparison, value)| {
        SeccompCondition::new(*index, SeccompCmpArgLen::Dword, comparison.clone(), value.cast_unsigned().into())
    });
    Ok(SeccompRule::new(conditions.collect::<Result<_, _>>()?)?)
}

fn compile(mut denials: Denials, error_number: i32) -> Result<BpfProgram> {
    if cfg!(target_arch = "x86_64") {
        for (call, rules) in denials.clone() {
            denials.insert(X32_BIT | if call == libc::SYS_ioctl { X32_IOCTL } else { call }, rules);
        }
    }
    let architecture = std::env::consts::ARCH.try_into();
    let architecture = architecture.context("`local` cannot filter calls on this CPU; use `--backend bubblewrap`")?;
    let deny = SeccompAction::Errno(error_number.cast_unsigned());
    Ok(SeccompFilter::new(denials, SeccompAction::Allow, deny, architecture)?.try_into()?)
}
