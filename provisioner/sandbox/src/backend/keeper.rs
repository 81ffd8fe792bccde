//! Runs a program on this host under `napbox-gateway keep`, so that nothing it starts outlives it or napbox.
//!
//! The keeper watches this process, not the thread that spawned it, so any thread may spawn one.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use napbox_shared::Tail;
use napbox_shared::link::ByteStream;
use napbox_shared::mcp::upstream::ProcessControl;
use napbox_shared::task;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

use super::{Instance, Loopback, TerminalSender, host_gateway};

/// How long a gateway has to end by itself once its link has closed.
const GATEWAY_GRACE: Duration = Duration::from_millis(500);

pub struct Keeper(PathBuf);

impl Keeper {
    /// Writes the program into the state directory, unless it is there.
    pub fn install(state_dir: &Path) -> Result<Self> {
        host_gateway(state_dir).map(Self)
    }

    /// A command for [`Kept::spawn`], to which arguments, environment and folder are added as for `program` itself.
    ///
    /// The environment starts empty. A program that cannot be started gives exit code 127, and the cause on stderr.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.command_with(&[], program.as_ref())
    }

    /// As [`Keeper::command`], with the program in a Landlock domain from which it cannot signal the keeper.
    ///
    /// Unless `own` is empty, it can change the metadata only of those, and of its new files in `shared_memory`.
    pub(super) fn shielded_command(
        &self,
        program: &Path,
        own: &[&Path],
        shared_memory: Option<&Path>,
        has_loopback: bool,
    ) -> Command {
        let own = own.iter().map(|path| ("--own", *path));
        let paths = own.chain(shared_memory.map(|path| ("--shared-memory", path)));
        let paths = paths.flat_map(|(flag, path)| [flag.as_ref(), path.as_os_str()]);
        let switches = has_loopback.then_some("--loopback").into_iter().chain(["--shield"]).map(OsStr::new);
        self.command_with(&paths.chain(switches).collect::<Vec<_>>(), program.as_ref())
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    fn command_with(&self, flags: &[&OsStr], program: &OsStr) -> Command {
        let mut command = Command::new(&self.0);
        command.args(["keep", "--parent", &std::process::id().to_string()]).args(flags);
        command.arg("--").arg(program).env_clear();
        command
    }
}

/// A program and all that it started. Dropping it kills them in the background.
///
/// The keeper exits when all are gone, with the program's exit code, or 128 plus the signal that ended it.
pub struct Kept(Child);

/// This end of a kept program's standard streams.
pub struct Streams {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

impl Kept {
    /// Starts a command that a [`Keeper`] made.
    pub fn spawn(command: &mut Command) -> io::Result<(Self, Streams)> {
        let (mut kept, stdin, stdout) = Self::spawn_with_stderr(command, Stdio::piped())?;
        let stderr = kept.0.stderr.take().expect("it is piped");
        Ok((kept, Streams { stdin, stdout, stderr }))
    }

    fn spawn_with_stderr(command: &mut Command, stderr: Stdio) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr);
        napbox_base::open_files::restore_for(command);
        let mut child = command.spawn()?;
        let (stdin, stdout) = child.stdin.take().zip(child.stdout.take()).expect("they are piped");
        Ok((Self(child), stdin, stdout))
    }

    fn signal_keeper(&self, signal: Signal) {
        // There is no id once the keeper has been reaped, so this never signals an unrelated process.
        if let Some(keeper) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process(keeper, signal).ok();
            kill_process(keeper, Signal::CONT).ok();
        }
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.signal_keeper(Signal::TERM);
    }
}

/// A sandbox that is a kept process on this host.
pub(super) struct KeptSandbox {
    kept: Kept,
    stderr_tail: Tail,
    /// Turns the standard error of a sandbox that ended into advice.
    advise: fn(&str) -> &'static str,
    terminal_sender: Option<TerminalSender>,
    pub loopback: Loopback,
    /// Blocking work for when its processes are gone.
    pub after_stop: Option<Box<dyn FnOnce() + Send>>,
}

impl KeptSandbox {
    /// Spawns `command` from a thread of its own, after `confine` has taken from that thread what the sandbox must
    /// not inherit. Landlock, seccomp, capabilities and keyrings all belong to a thread, so this needs no fork.
    pub fn spawn(
        mut command: Command,
        confine: impl FnOnce() -> Result<()> + Send,
        advise: fn(&str) -> &'static str,
        sends_terminals: bool,
    ) -> Result<(Self, Box<dyn ByteStream>)> {
        let runtime = tokio::runtime::Handle::current();
        // A socket, so that descriptors can go the other way.
        let (stderr, its_stderr) = UnixStream::pair()?;
        stderr.set_nonblocking(true)?;
        let spawn = || {
            let _runtime = runtime.enter();
            confine()?;
            Kept::spawn_with_stderr(command.current_dir("/"), OwnedFd::from(its_stderr).into()).with_context(|| {
                let keeper = command.as_std().get_program().display();
                format!("cannot run {keeper}; if its file system is mounted noexec, name another --state-dir")
            })
        };
        let (kept, stdin, stdout) = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, spawn)?;
            thread.join().map_err(|_| anyhow!("the spawning thread panicked"))?
        })?;
        let terminal_sender = sends_terminals.then(|| stderr.try_clone().map(TerminalSender)).transpose()?;
        let stderr_tail = Tail::follow(tokio::net::UnixStream::from_std(stderr)?);
        let sandbox = Self { kept, stderr_tail, advise, terminal_sender, loopback: Loopback::Own, after_stop: None };
        Ok((sandbox, Box::new(tokio::io::join(stdout, stdin))))
    }

    pub fn keeper_id(&self) -> Option<u32> {
        self.kept.0.id()
    }
}

#[async_trait]
impl Instance for KeptSandbox {
    async fn ended(&mut self) {
        self.kept.0.wait().await.ok();
    }

    async fn first_process(&mut self) -> Option<u32> {
        self.keeper_id()
    }

    fn loopback(&self) -> Loopback {
        self.loopback
    }

    fn take_terminal_sender(&mut self) -> Option<TerminalSender> {
        self.terminal_sender.take()
    }

    async fn stop(mut self: Box<Self>) -> String {
        if tokio::time::timeout(GATEWAY_GRACE, self.kept.0.wait()).await.is_err() {
            self.kept.signal_keeper(Signal::TERM);
        }
        let status = self.kept.0.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
        // Had the keeper been killed, the gateway would hold this open until it had ended the rest.
        let stderr = self.stderr_tail.finish(10 * GATEWAY_GRACE).await;
        if let Some(after_stop) = self.after_stop {
            task::spawn_blocking(after_stop).await.ok();
        }
        let advice = (self.advise)(&stderr);
        match stderr.trim() {
            "" => format!("it ended ({status}). {advice}"),
            stderr => format!("it ended ({status}) and said {stderr:?}. {advice}"),
        }
    }
}

#[async_trait]
impl ProcessControl for Kept {
    async fn wait(&mut self) -> ExitStatus {
        self.0.wait().await.unwrap_or_default()
    }

    async fn terminate(&mut self) {
        // The keeper passes this on to the program as SIGTERM.
        self.signal_keeper(Signal::USR1);
    }
}
