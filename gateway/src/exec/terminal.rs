//! Starts a program on a pseudo-terminal.

use std::ffi::OsString;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::{Context, Result};
use napbox_shared::protocol::Settings;
use napbox_shared::terminal::open_terminal;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::termios::{InputModes, OptionalActions, Winsize};

use super::screen::{COLUMNS, ROWS};
use crate::process::{self, ProcessTree, Program};

pub fn open(settings: &Settings) -> Result<[OwnedFd; 2]> {
    if settings.is_sent_terminals { receive_terminal() } else { open_terminal() }.context("cannot open a terminal")
}

/// Returns the terminal's master, which does not block.
pub fn spawn([master, slave]: [OwnedFd; 2], mut program: Program) -> Result<(ProcessTree, OwnedFd)> {
    rustix::termios::tcsetwinsize(
        &master,
        Winsize { ws_row: ROWS.get(), ws_col: COLUMNS.get(), ws_xpixel: 0, ws_ypixel: 0 },
    )?;
    let mut modes = rustix::termios::tcgetattr(&slave)?;
    modes.input_modes |= InputModes::IUTF8;
    rustix::termios::tcsetattr(&slave, OptionalActions::Now, &modes)?;
    rustix::io::ioctl_fionbio(&master, true)?;
    program.argv.splice(..0, [std::env::current_exe()?.into(), "terminal".into()]);
    Ok((process::spawn_on(&program, [slave.try_clone()?, slave.try_clone()?, slave])?, master))
}

/// `napbox-gateway terminal PROGRAM...`: `posix_spawn` cannot give a session its terminal, without which Ctrl-C is lost.
pub fn become_program_on_terminal(argv: &[OsString]) -> Result<ExitCode> {
    rustix::process::ioctl_tiocsctty(io::stdin())?;
    Err(std::process::Command::new(&argv[0]).args(&argv[1..]).exec().into())
}

fn receive_terminal() -> io::Result<[OwnedFd; 2]> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(
        io::stderr(),
        &mut [IoSliceMut::new(&mut [0])],
        &mut control,
        RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC,
    )?;
    let ends = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut ends) => Some([ends.next()?, ends.next()?]),
        _ => None,
    });
    ends.ok_or_else(|| io::Error::other("napbox sent none"))
}
