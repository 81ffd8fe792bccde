//! One shell command, from its start until the last of its children lets go of its output.

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use napbox_shared::is_program;
use napbox_shared::protocol::{CommandState, Report, Settings, Shell, Stream};
use parking_lot::Mutex;
use tempfile::TempPath;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::capture::Capture;
use super::output_file::OutputFiles;
use super::pipes::OutputPipes;
use crate::paths;
use crate::process::{self, ProcessTree, Program, Spawned};

/// Long enough for git to remove its lock file, short enough that a timeout still feels exact.
pub const KILL_GRACE: Duration = Duration::from_millis(500);
/// Linux takes no longer argument, so a longer command goes through a file.
const MAX_ARGUMENT_BYTES: usize = (128 << 10) - 1;
const MAX_QUEUED_INPUTS: usize = 16;
const TITLE_CHARS: usize = 200;

pub struct Command {
    /// The start of its text.
    pub title: String,
    tree: ProcessTree,
    /// Its receivers are also woken by new output.
    state: watch::Sender<CommandState>,
    capture: Mutex<Capture>,
    input: Mutex<Option<mpsc::Sender<String>>>,
    cancelled: CancellationToken,
    _script: Option<TempPath>,
}

impl Command {
    pub fn start(settings: &Settings, shell: Shell, files: Arc<OutputFiles>) -> Result<Arc<Self>> {
        ensure!(
            !shell.command.contains('\0'),
            "the command holds a NUL character, which no shell takes; write it as printf '\\0'"
        );
        let cwd = paths::working_folder(settings, shell.cwd.as_deref())?;
        let mut argv = vec![find_shell(settings, &cwd)?];
        let script = (shell.command.len() > MAX_ARGUMENT_BYTES)
            .then(|| write_script(&files, &shell.command))
            .transpose()
            .context("cannot put this long command in a file")?;
        match &script {
            Some(script) => argv.push(script.into()),
            None => argv.extend(["-c", "--", &shell.command].map(OsString::from)),
        }
        let pipe_stdin = shell.background || shell.stdin.is_some();
        let env = settings.env_with(&shell.env);
        let program = Program { argv, env: &env, cwd: &cwd, pipe_stdin };
        let Spawned { tree, stdin, stdout, stderr } =
            process::spawn(&program).with_context(|| format!("cannot start the shell in {}", cwd.display()))?;

        let command = Arc::new(Self {
            title: shell.command.chars().take(TITLE_CHARS).collect(),
            tree,
            state: watch::Sender::new(CommandState::Running),
            capture: Mutex::new(Capture::new(files)),
            input: Mutex::new(stdin.map(feed)),
            cancelled: CancellationToken::new(),
            _script: script,
        });
        if let Some(text) = shell.stdin {
            command.write(text, true)?;
        }
        tokio::spawn(command.clone().supervise(OutputPipes::new(stdout, stderr), shell.timeout));
        Ok(command)
    }

    pub fn state(&self) -> CommandState {
        *self.state.borrow()
    }

    pub async fn ended(&self) {
        self.state.subscribe().wait_for(|state| *state != CommandState::Running).await.ok();
    }

    /// Waits for its end, or for output that has not been reported.
    pub async fn wait_for_update(&self) {
        let has_update = |state: &CommandState| *state != CommandState::Running || self.capture.lock().has_unseen();
        self.state.subscribe().wait_for(has_update).await.ok();
    }

    /// Takes the output since the last report.
    pub fn take_report(&self, job_id: Option<String>) -> Report {
        let state = self.state();
        let mut capture = self.capture.lock();
        let ([stdout, stderr], truncated) = capture.take(state == CommandState::Running);
        let (output_file, output_file_fault) = capture.file.describe();
        let command = self.title.clone();
        Report { job_id, command, state, stdout, stderr, truncated, output_file, output_file_fault }
    }

    /// Queues `text` for its standard input.
    pub fn write(&self, text: String, eof: bool) -> Result<()> {
        ensure!(self.state() == CommandState::Running, "it has ended");
        let mut input = self.input.lock();
        let queue = input.as_ref().filter(|queue| !queue.is_closed()).context(
            "its standard input is closed; it stays open for a command that is started with \
             `background` and without `stdin`",
        )?;
        ensure!(queue.try_send(text).is_ok(), "it has not read what it was sent before");
        if eof {
            *input = None;
        }
        Ok(())
    }

    /// Ends its whole tree, even if the shell itself has ended.
    pub async fn kill(&self) {
        self.tree.end(KILL_GRACE).await;
        // A process that is stuck in the kernel cannot be killed, and is then reported as running.
        tokio::time::timeout(KILL_GRACE, self.ended()).await.ok();
    }

    /// Starts killing it, without waiting.
    pub fn cancel(&self) {
        self.cancelled.cancel();
    }

    async fn supervise(self: Arc<Self>, mut pipes: OutputPipes, time_limit: Option<Duration>) {
        let state = {
            let mut ending = pin!(self.run_to_end(time_limit));
            loop {
                tokio::select! {
                    state = &mut ending => break state,
                    Some((stream, bytes)) = pipes.next() => self.record(stream, &bytes),
                }
            }
        };
        let mut rest = pipes.after_exit();
        while let Some((stream, bytes)) = rest.next().await {
            self.record(stream, &bytes);
        }
        self.input.lock().take();
        self.state.send_replace(state);

        // Its children would die of SIGPIPE if nobody read on. Only a job keeps what they write.
        let job: Weak<Self> = Arc::downgrade(&self);
        drop(self);
        while let Some((stream, bytes)) = pipes.next().await {
            if let Some(job) = job.upgrade() {
                job.record(stream, &bytes);
            }
        }
    }

    async fn run_to_end(&self, time_limit: Option<Duration>) -> CommandState {
        let state = tokio::select! {
            biased;
            () = self.cancelled.cancelled() => CommandState::Cancelled,
            status = self.tree.wait() => return CommandState::Exited(process::exit_code(status)),
            () = tokio::time::sleep(time_limit.unwrap_or(Duration::MAX)) => CommandState::TimedOut,
        };
        self.tree.end(KILL_GRACE).await;
        state
    }

    fn record(&self, stream: Stream, bytes: &[u8]) {
        self.capture.lock().push(stream, bytes);
        self.state.send_modify(|_| {});
    }
}

fn find_shell(settings: &Settings, cwd: &Path) -> Result<OsString> {
    let is_there =
        |name: &&str| process::find_program(name.as_ref(), &settings.env, cwd).is_some_and(|path| is_program(&path));
    let shell = ["bash", "/bin/bash", "sh", "/bin/sh"]
        .into_iter()
        .find(is_there)
        .context("this sandbox has neither bash nor sh, so it cannot run commands; use an image with a shell")?;
    Ok(shell.into())
}

fn write_script(files: &OutputFiles, command: &str) -> std::io::Result<TempPath> {
    let mut script = files.scratch_file("command-", ".sh")?;
    script.write_all(command.as_bytes())?;
    Ok(script.into_temp_path())
}

/// Writes what is queued to `stdin`, and closes it when the queue is dropped.
fn feed(mut stdin: pipe::Sender) -> mpsc::Sender<String> {
    let (queue, mut queued) = mpsc::channel::<String>(MAX_QUEUED_INPUTS);
    tokio::spawn(async move {
        while let Some(text) = queued.recv().await
            && stdin.write_all(text.as_bytes()).await.is_ok()
        {}
    });
    queue
}
