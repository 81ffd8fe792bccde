//! Starts programs, each as a process tree of its own, and reaps them and every orphan.
//!
//! One reaper waits for all children, so nothing else in the gateway may use `std::process` or `tokio::process`.

mod cpu_time;
mod descendants;
mod launch;
mod mappings;
mod tree_mark;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use napbox_shared::task;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions};
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, watch};

pub use cpu_time::cpu_time;
pub use descendants::kill_descendants;
use descendants::{Child, Selection};
pub use launch::{Program, find_program, withhold_inherited_descriptors};
pub use mappings::mapped_files;
use tree_mark::TreeMark;

/// Who waits for each root that has not been reaped. Spawning and reaping hold it, so no exit is missed.
static UNREAPED: Mutex<BTreeMap<i32, watch::Sender<Option<ExitStatus>>>> = Mutex::new(BTreeMap::new());

static REAPED: Notify = Notify::const_new();
static LAST_REAPED: Mutex<Option<Instant>> = Mutex::new(None);

/// Adopts orphans and reaps children from now on. Call it once, within the runtime, before [`spawn`].
pub fn start_reaper() -> io::Result<()> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    launch::withhold_inherited_descriptors();
    let mut exits = signal(SignalKind::child())?;
    task::spawn(async move {
        while exits.recv().await.is_some() {
            let mut unreaped = UNREAPED.lock();
            while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
                *LAST_REAPED.lock() = Some(Instant::now());
                if let Some(waiters) = unreaped.remove(&pid.as_raw_pid()) {
                    waiters.send_replace(Some(ExitStatus::from_raw(status.as_raw())));
                }
            }
            REAPED.notify_waiters();
        }
    });
    Ok(())
}

/// The gateway adopts orphans, so no children means no descendants. With `waits`, waits until that is true.
pub async fn has_no_children(waits: bool) -> bool {
    loop {
        let reaped = REAPED.notified();
        let has_none = !idle_time().is_zero();
        if has_none || !waits {
            return has_none;
        }
        reaped.await;
    }
}

/// How long the gateway has had no children.
pub fn idle_time() -> Duration {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    if !matches!(rustix::process::waitid(WaitId::All, peek), Err(rustix::io::Errno::CHILD)) {
        return Duration::ZERO;
    }
    LAST_REAPED.lock().map_or(Duration::MAX, |time| time.elapsed().max(Duration::from_nanos(1)))
}

/// A program that has started, and the gateway's ends of its streams.
pub struct Spawned {
    pub tree: ProcessTree,
    /// Present if [`Program::pipe_stdin`] asked for it.
    pub stdin: Option<pipe::Sender>,
    pub stdout: pipe::Receiver,
    pub stderr: pipe::Receiver,
}

/// Starts `program` in a session of its own. A program that is not there gives [`io::ErrorKind::NotFound`].
pub fn spawn(program: &Program) -> io::Result<Spawned> {
    let (stdin, its_stdin) = match program.pipe_stdin {
        true => {
            let (reader, writer) = io::pipe()?;
            (Some(pipe::Sender::from_owned_fd(writer.into())?), reader.into())
        }
        false => (None, std::fs::File::open("/dev/null")?.into()),
    };
    let (stdout, its_stdout) = io::pipe()?;
    let (stderr, its_stderr) = io::pipe()?;
    let stdout = pipe::Receiver::from_owned_fd(stdout.into())?;
    let stderr = pipe::Receiver::from_owned_fd(stderr.into())?;
    let tree = spawn_on(program, [its_stdin, its_stdout.into(), its_stderr.into()])?;
    Ok(Spawned { tree, stdin, stdout, stderr })
}

/// As [`spawn`], with these standard streams.
pub fn spawn_on(program: &Program, streams: [OwnedFd; 3]) -> io::Result<ProcessTree> {
    let mut unreaped = UNREAPED.lock();
    let mark = TreeMark::for_next_child();
    let root = launch::launch(program, streams)?;
    let (waiters, status) = watch::channel(None);
    unreaped.insert(root.as_raw_pid(), waiters);
    Ok(ProcessTree { root, mark, status })
}

/// A program and all that it started, even by `setsid` or a double fork. Dropping it ends nothing.
#[derive(Clone)]
pub struct ProcessTree {
    root: Pid,
    mark: Option<TreeMark>,
    status: watch::Receiver<Option<ExitStatus>>,
}

impl ProcessTree {
    /// Waits for the program itself; what it started may live on. Cancel-safe.
    pub async fn wait(&self) -> ExitStatus {
        let status = self.status.clone().wait_for(Option::is_some).await.map(|status| *status);
        status.ok().flatten().expect("the reaper sends a status before it lets go")
    }

    /// Sends `signal` once to each process of the tree.
    pub async fn signal(&self, signal: Signal) {
        let tree = self.clone();
        task::spawn_blocking(move || descendants::signal(Selection::Tree(&tree), signal)).await.ok();
    }

    /// Sends `signal` to the program alone, if it still runs.
    pub fn signal_root(&self, signal: Signal) {
        if self.is_running() {
            rustix::process::kill_process(self.root, signal).ok();
        }
    }

    /// Sends `signal` to the program's process group, if the program still runs.
    pub fn signal_group(&self, signal: Signal) {
        if self.is_running() {
            rustix::process::kill_process_group(self.root, signal).ok();
        }
    }

    /// Sends SIGTERM, gives the tree `grace` to tidy up, kills what is left and waits until it is gone.
    ///
    /// Once begun it runs to its end, even if the future is dropped.
    pub async fn end(&self, grace: Duration) {
        let tree = self.clone();
        task::spawn_blocking(move || descendants::end(Selection::Tree(&tree), grace)).await.ok();
    }

    fn is_running(&self) -> bool {
        self.status.borrow().is_none()
    }

    fn includes(&self, child: &Child) -> bool {
        // The number of a reaped root may be given out again, so it counts only where there is no mark.
        let in_session = child.session == self.root.as_raw_pid();
        match self.mark {
            Some(mark) => (in_session && self.is_running()) || mark.is_on(child.pid),
            None => in_session,
        }
    }
}

/// The exit code as a shell gives it: 128 plus the signal for a program that one ended.
pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}
