//! `napbox-gateway keep`: runs one command and ensures that nothing the command started outlives it.
//!
//! The keeper is a subreaper. It kills all its descendants when the command ends, on SIGTERM, and
//! when the process that started it dies. On SIGUSR1 it sends the command SIGTERM, and goes on waiting.
//! With `--shield` it also resumes the command whenever that is stopped. With `--own` it lets the command change
//! the metadata of those files and folders alone, and with `--shared-memory` that of its new files in that folder.
//! With `--loopback` as well, the command's only network is a loopback of its own.

use std::ffi::OsString;
use std::mem::MaybeUninit;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};
use std::{io, ptr};

use anyhow::{Context, Result};
use landlock::{
    AccessFs, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
    path_beneath_rules,
};
use rustix::process::{DumpableBehavior, Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpid, getppid};

use crate::process;
use crate::supervisor::{Handover, Supervisor};

const USAGE: &str = "usage: napbox-gateway keep --parent PID [--shield] [--own PATH]... [--shared-memory PATH] [--loopback] -- COMMAND...";
/// As a shell reports a command that it cannot start.
const CANNOT_START: u8 = 127;
/// As a shell reports a command that SIGKILL ended.
const KILLED: u8 = 137;

#[derive(Default)]
struct Options<'a> {
    parent: Option<u32>,
    is_shielded: bool,
    has_loopback: bool,
    own: Vec<&'a Path>,
    shared_memory: Option<&'a Path>,
    command: &'a [OsString],
}

impl<'a> Options<'a> {
    fn parse(arguments: &'a [OsString]) -> Option<Self> {
        let mut options = Self::default();
        let mut words = arguments.iter();
        loop {
            match words.next()?.to_str()? {
                "--parent" => options.parent = words.next()?.to_str()?.parse().ok(),
                "--shield" => options.is_shielded = true,
                "--loopback" => options.has_loopback = true,
                "--own" => options.own.push(words.next()?.as_ref()),
                "--shared-memory" => options.shared_memory = Some(words.next()?.as_ref()),
                "--" => return Some(Self { command: words.as_slice(), ..options }),
                _ => return None,
            }
        }
    }
}

/// Runs the keeper with the arguments after `keep`, and returns the command's exit code.
pub fn run(arguments: &[OsString]) -> Result<ExitCode> {
    let Options { parent, is_shielded, has_loopback, own, shared_memory, command } =
        Options::parse(arguments).context(USAGE)?;
    let parent = parent.filter(|_| !has_loopback || is_shielded && !own.is_empty()).context(USAGE)?;
    let (program, arguments) = command.split_first().context(USAGE)?;
    let is_orphaned = || Pid::as_raw(getppid()).cast_unsigned() != parent;

    let signals = Signals::block();
    // A client that kills the parent's whole process group must not take the keeper with it.
    rustix::process::setsid().ok();
    rustix::process::set_child_subreaper(Some(getpid()))?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // This signal also comes when only the parent's spawning thread ends, so it only triggers a check.
    rustix::process::set_parent_process_death_signal(Some(Signal::HUP))?;
    process::withhold_inherited_descriptors();
    if is_orphaned() {
        return Ok(KILLED.into());
    }

    let shield = is_shielded.then(|| shield(has_loopback)).transpose()?;
    let (supervisor, handover) =
        (!own.is_empty()).then(|| Supervisor::new(&own, shared_memory, has_loopback)).transpose()?.unzip();
    let child = match spawn(Command::new(program).args(arguments), shield, handover) {
        Ok(child) => child,
        Err(error) => {
            eprintln!("cannot start {}: {error}", program.display());
            return Ok(CANNOT_START.into());
        }
    };
    if let Some((supervisor, command)) = supervisor.zip(Pid::from_raw(child.cast_signed())) {
        supervisor.start(command).inspect_err(|_| process::kill_descendants())?;
    }
    // Otherwise the other ends would not see the command close its streams.
    crate::standard_streams::release().ok();

    let mut code = None;
    while code.is_none() && !is_orphaned() {
        match (signals.next(), Pid::from_raw(child.cast_signed())) {
            (libc::SIGTERM, _) => break,
            (libc::SIGUSR1, Some(command)) => drop(rustix::process::kill_process(command, Signal::TERM)),
            (libc::SIGCHLD, Some(command)) if is_shielded && has_stopped(command) => {
                // What it started can signal it, and a stopped gateway would leave every call unanswered.
                rustix::process::kill_process(command, Signal::CONT).ok();
                reap(child, &mut code);
            }
            _ => drop(reap(child, &mut code)),
        }
    }
    while reap(child, &mut code) {
        process::kill_descendants();
    }
    Ok(code.unwrap_or(KILLED).into())
}

/// Reaps the children that have ended, noting the exit code of `command`. Says whether any child is left.
fn reap(command: u32, code: &mut Option<u8>) -> bool {
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) if pid.as_raw_pid().cast_unsigned() == command => {
                *code = process::exit_code(ExitStatus::from_raw(status.as_raw())).try_into().ok();
            }
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

fn has_stopped(command: Pid) -> bool {
    let news = rustix::process::waitid(WaitId::Pid(command), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG);
    matches!(news, Ok(Some(_)))
}

/// A Landlock domain from which no signal reaches the keeper, where the kernel can scope signals.
///
/// With a loopback it can neither bind nor connect a TCP socket by itself, so it has only what the supervisor does.
fn shield(has_loopback: bool) -> Result<RulesetCreated> {
    let mut ruleset = Ruleset::default();
    if has_loopback {
        ruleset = ruleset.set_compatibility(CompatLevel::HardRequirement);
        ruleset = ruleset.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)?;
    }
    // Some kernels deny moves between folders in any domain that does not allow them.
    let ruleset =
        ruleset.set_compatibility(CompatLevel::BestEffort).scope(Scope::Signal)?.handle_access(AccessFs::Refer)?;
    Ok(ruleset.create()?.add_rules(path_beneath_rules(["/"], AccessFs::Refer))?)
}

#[allow(unsafe_code)]
fn spawn(command: &mut Command, mut shield: Option<RulesetCreated>, handover: Option<Handover>) -> io::Result<u32> {
    let prepare = move || {
        Signals::of(&[]).set_as_mask();
        // If the keeper itself is killed, the command gets the chance to end what it started.
        rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?;
        shield.take().map(RulesetCreated::restrict_self).transpose().map_err(io::Error::other)?;
        Ok(handover.as_ref().map_or(Ok(()), Handover::run)?)
    };
    // SAFETY: the keeper has one thread so far, so the forked child holds no other thread's locks.
    Ok(unsafe { command.pre_exec(prepare) }.spawn()?.id())
}

struct Signals(libc::sigset_t);

#[allow(unsafe_code)]
impl Signals {
    /// Blocks the signals that the keeper waits for.
    fn block() -> Self {
        // SAFETY: this installs no handler. Children whose parent ignores SIGCHLD could not be waited for.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        let signals = Self::of(&[libc::SIGCHLD, libc::SIGHUP, libc::SIGTERM, libc::SIGUSR1]);
        signals.set_as_mask();
        signals
    }

    fn of(numbers: &[libc::c_int]) -> Self {
        let mut set = MaybeUninit::zeroed();
        // SAFETY: a signal set is plain bits, and these calls only write to it.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            for number in numbers {
                libc::sigaddset(set.as_mut_ptr(), *number);
            }
            Self(set.assume_init())
        }
    }

    fn set_as_mask(&self) {
        // SAFETY: the set is initialised, and the old mask may be null.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
    }

    /// Waits for one of the signals. An interrupted wait gives -1.
    fn next(&self) -> libc::c_int {
        // SAFETY: the set is initialised, and the details may be null.
        unsafe { libc::sigwaitinfo(&self.0, ptr::null_mut()) }
    }
}
