//! A loopback for a sandbox that shares the host's network namespace, and is to reach nothing else in it.
//!
//! The keeper makes each of its sockets, and ties it to the loopback device, which nothing unprivileged can undo. It
//! binds and connects them too, with the sandbox's [own addresses](loopback_addresses) in place of 127.0.0.1 and ::1.
//! Any other call of these kinds is left to the kernel, where Landlock denies it for TCP.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU32;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use napbox_shared::protocol::loopback_addresses;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{Errno, Result, ioctl_fionbio};
use rustix::net::sockopt::Timeout;
use rustix::net::{self, AddressFamily, Protocol, SocketFlags, SocketType, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::caller::Caller;
use super::listener::{Answer, Listener, Notification};
use super::{STACK_BYTES, checked};

pub const CALLS: [libc::c_long; 3] = [libc::SYS_socket, libc::SYS_bind, libc::SYS_connect];
/// Added to a port, it is the protocol with which `socket` gives a socket that is being connected to that port.
const CONNECTED: u32 = 1 << 16;
/// Each takes a thread.
const MAX_WAITING: usize = 128;
/// Whether the caller still waits.
const LOOK_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
const LOOPBACK_DEVICE: libc::c_int = 1;

/// For the gateway, whose memory the keeper cannot read. The socket does not block.
pub fn connected_socket(port: u16) -> Result<OwnedFd> {
    let protocol = NonZeroU32::new(CONNECTED + u32::from(port)).map(Protocol::from_raw);
    net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC, protocol)
}

/// `None` if another thread will answer.
pub fn answer(call: &Notification, listener: &Arc<Listener>) -> Option<Answer> {
    if call.number == libc::SYS_socket {
        let [family, kind, protocol, ..] = call.arguments.map(|argument| argument as libc::c_int);
        return Some(match new_socket(family, kind, protocol.cast_unsigned()) {
            Ok(socket) => Answer::Descriptor(socket, kind & libc::SOCK_CLOEXEC != 0),
            Err(error) => Answer::Done(Err(error)),
        });
    }
    let Ok(Some((socket, address))) = arguments_of(call, listener) else { return Some(Answer::Proceed) };
    let address = SocketAddr::new(address.ip().to_canonical(), address.port());
    let is_here = address.ip().is_loopback() || address.ip().is_unspecified();
    Some(Answer::Done(match (call.number == libc::SYS_bind, is_here) {
        (true, true) => bind(&socket, address.port()),
        (true, false) => Err(Errno::ADDRNOTAVAIL),
        (false, true) if fcntl_getfl(&socket).is_ok_and(|flags| flags.contains(OFlags::NONBLOCK)) => {
            connect(&socket, address)
        }
        (false, true) => connect_and_wait(socket, address, call, listener)?,
        (false, false) => Err(Errno::NETUNREACH),
    }))
}

/// A server whose queue is full keeps its client waiting, which must not hold up the sandbox's other calls.
fn connect_and_wait(
    socket: OwnedFd,
    asked: SocketAddr,
    call: &Notification,
    listener: &Arc<Listener>,
) -> Option<Result<()>> {
    let begun = ioctl_fionbio(&socket, true).and_then(|()| connect(&socket, asked));
    ioctl_fionbio(&socket, false).ok();
    if begun != Err(Errno::INPROGRESS) {
        return Some(begun);
    }
    if let Some(outcome) = outcome_within(&socket, Timespec::default()) {
        return Some(outcome);
    }
    if Arc::strong_count(listener) > MAX_WAITING {
        return Some(Err(Errno::AGAIN));
    }
    let (call, listener) = (call.clone(), listener.clone());
    let wait = move || {
        let (began, timeout) = (Instant::now(), sockopt::socket_timeout(&socket, Timeout::Send).ok().flatten());
        while listener.ensure_waiting(&call).is_ok() {
            let is_late =
                || timeout.is_some_and(|timeout| began.elapsed() >= timeout).then_some(Err(Errno::INPROGRESS));
            if let Some(outcome) = outcome_within(&socket, LOOK_EVERY).or_else(is_late) {
                return listener.answer(&call, Answer::Done(outcome));
            }
        }
    };
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(wait).err().map(|_| Err(Errno::AGAIN))
}

/// Of a connection that is being made.
fn outcome_within(socket: &OwnedFd, time: Timespec) -> Option<Result<()>> {
    (poll(&mut [PollFd::new(socket, PollFlags::OUT)], Some(&time)) == Ok(1))
        .then(|| sockopt::socket_error(socket).flatten())
}

#[allow(unsafe_code)]
fn new_socket(family: libc::c_int, kind: libc::c_int, protocol: u32) -> Result<OwnedFd> {
    let port = protocol.checked_sub(CONNECTED).and_then(|port| u16::try_from(port).ok());
    let is_tcp = port.is_some() || [0, libc::IPPROTO_TCP.cast_unsigned()].contains(&protocol);
    if kind & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) != libc::SOCK_STREAM || !is_tcp {
        return Err(Errno::NETUNREACH);
    }
    let family = if family == libc::AF_INET { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::from_bits_truncate(kind as _), None)?;
    let (device, size) = (&LOOPBACK_DEVICE as *const libc::c_int, size_of::<libc::c_int>() as libc::socklen_t);
    // SAFETY: the kernel reads one number of that size.
    let tied =
        unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX, device.cast(), size) };
    checked(tied.into())?;
    match port.map(|port| connect(&socket, (Ipv4Addr::LOCALHOST, port).into())) {
        None | Some(Ok(()) | Err(Errno::INPROGRESS)) => Ok(socket),
        Some(Err(error)) => Err(error),
    }
}

/// The caller's socket and a copy of the address, if both are for IP.
fn arguments_of(call: &Notification, listener: &Listener) -> Result<Option<(OwnedFd, SocketAddr)>> {
    let [descriptor, pointer, length, ..] = call.arguments;
    let caller = Caller::open(call.thread)?;
    let bytes = caller.bytes(pointer, (length as u32 as usize).min(size_of::<libc::sockaddr_in6>()))?;
    let Some(address) = parse_address(&bytes) else { return Ok(None) };
    let process = pidfd_open(Pid::from_raw(caller.process()?.cast_signed()).ok_or(Errno::PERM)?, PidfdFlags::empty())?;
    // Until now the thread could have ended, and its id gone to another.
    listener.ensure_waiting(call)?;
    let socket = pidfd_getfd(process, descriptor as _, PidfdGetfdFlags::empty())?;
    let is_ip = [AddressFamily::INET, AddressFamily::INET6].contains(&sockopt::socket_domain(&socket)?);
    Ok(is_ip.then_some((socket, address)))
}

fn parse_address(bytes: &[u8]) -> Option<SocketAddr> {
    let (family, rest) = bytes.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let address: IpAddr = match u16::from_ne_bytes(*family).into() {
        libc::AF_INET => Ipv4Addr::from(*rest.first_chunk::<4>()?).into(),
        libc::AF_INET6 => Ipv6Addr::from(*rest.get(4..)?.first_chunk::<16>()?).into(),
        _ => return None,
    };
    Some(SocketAddr::new(address, u16::from_be_bytes(*port)))
}

/// Each family has its own address, since servers bind both to one port.
fn bind(socket: &OwnedFd, port: u16) -> Result<()> {
    let [v4, v6, _] = loopback_addresses(std::process::id());
    let own = if sockopt::socket_domain(socket)? == AddressFamily::INET { v4 } else { v6 };
    net::bind(socket, &address_for(socket, own, port)?)
}

fn connect(socket: &OwnedFd, asked: SocketAddr) -> Result<()> {
    let [v4, v6, unused] = loopback_addresses(std::process::id());
    let port = asked.port();
    // A service of the host that listens on every address would answer at these too. While this is held, there is none.
    let _no_service = occupy(unused, port, false).map_err(|_| Errno::CONNREFUSED)?;
    let (first, second) = if asked.is_ipv6() || asked.ip() == v6 { (v6, v4) } else { (v4, v6) };
    let has_listener = occupy(first, port, true).is_err();
    net::connect(socket, &address_for(socket, if has_listener { first } else { second }, port)?)
}

fn occupy(address: Ipv4Addr, port: u16, reuses_address: bool) -> Result<OwnedFd> {
    let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None)?;
    sockopt::set_socket_reuseaddr(&socket, reuses_address)?;
    net::bind(&socket, &SocketAddr::from((address, port))).map(|()| socket)
}

/// The host's loopback has one IPv6 address alone, so an IPv6 socket uses IPv4 beneath.
fn address_for(socket: &OwnedFd, address: Ipv4Addr, port: u16) -> Result<SocketAddr> {
    if sockopt::socket_domain(socket)? == AddressFamily::INET {
        return Ok((address, port).into());
    }
    // This fails once the socket is bound, and then it has been done.
    sockopt::set_ipv6_v6only(socket, false).ok();
    Ok((address.to_ipv6_mapped(), port).into())
}
