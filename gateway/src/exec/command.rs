//! One shell command, from its start until the last of its children lets go of its output.

use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use napbox_shared::protocol::{CommandState, Report, Settings, Shell, Stream};
use napbox_shared::task;
use parking_lot::Mutex;
use rustix::process::{Signal, kill_process_group};
use tempfile::TempPath;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::capture::{Capture, Output};
use super::output_file::OutputFiles;
use super::pipes::OutputPipes;
use super::screen::Screen;
use super::shell::{self, Started};
use crate::process::{self, ProcessTree};

/// Long enough for git to remove its lock file, short enough that a timeout still feels exact.
pub const KILL_GRACE: Duration = Duration::from_millis(500);
/// A terminal that has been silent for this long is probably waiting for input.
const PAUSE: Duration = Duration::from_millis(300);
const MAX_QUEUED_INPUTS: usize = 16;
const TITLE_CHARS: usize = 200;

pub struct Command {
    /// The start of its text.
    pub title: String,
    may_hide_failure: bool,
    tree: ProcessTree,
    /// Its receivers are also woken by new output.
    state: watch::Sender<CommandState>,
    capture: Mutex<Capture>,
    input: Mutex<Option<mpsc::Sender<String>>>,
    screen: Option<Mutex<Screen>>,
    /// The master of its terminal, while it runs.
    terminal: Mutex<Option<OwnedFd>>,
    cancelled: CancellationToken,
    _script: Option<TempPath>,
}

impl Command {
    pub fn start(
        settings: &Settings,
        shell: Shell,
        terminal: Option<[OwnedFd; 2]>,
        files: Arc<OutputFiles>,
    ) -> Result<Arc<Self>> {
        let Started { tree, stdin, output, terminal, script } = shell::start(settings, &shell, terminal, &files)?;
        let command = Arc::new(Self {
            title: shell.command.chars().take(TITLE_CHARS).collect(),
            may_hide_failure: shell.tty || shell.command.contains('|') || shell.command.contains("2>&1"),
            tree,
            state: watch::Sender::new(CommandState::Running),
            capture: Mutex::new(Capture::new(files)),
            input: Mutex::new(stdin.map(feed)),
            screen: shell.tty.then(|| Screen::new().into()),
            terminal: terminal.into(),
            cancelled: CancellationToken::new(),
            _script: script,
        });
        if let Some(text) = shell.stdin {
            command.write(text, true)?;
        }
        task::spawn(command.clone().supervise(output, shell.timeout));
        Ok(command)
    }

    pub fn state(&self) -> CommandState {
        *self.state.borrow()
    }

    pub async fn ended(&self) {
        self.state.subscribe().wait_for(|state| *state != CommandState::Running).await.ok();
    }

    pub fn has_terminal(&self) -> bool {
        self.screen.is_some()
    }

    /// Waits for its end, or for output that has not been reported. On a terminal, waits on until the output pauses.
    pub async fn wait_for_update(&self) {
        let has_unseen =
            || self.screen.as_ref().map_or_else(|| self.capture.lock().has_unseen(), |screen| screen.lock().has_unseen);
        let mut updates = self.state.subscribe();
        updates.wait_for(|state| *state != CommandState::Running || has_unseen()).await.ok();
        while self.has_terminal()
            && self.state() == CommandState::Running
            && timeout(PAUSE, updates.changed()).await.is_ok()
        {}
    }

    pub fn peek(&self, seen: &mut u64) -> Option<String> {
        self.capture.lock().transcript.peek(seen)
    }

    /// Takes the output since the last report.
    pub fn take_report(&self, job_id: Option<String>) -> Report {
        let state = self.state();
        let mut capture = self.capture.lock();
        let Output { streams: [mut stdout, stderr], mut text, truncated } =
            capture.take(state == CommandState::Running);
        if let Some(screen) = &self.screen {
            stdout += &screen.lock().take_contents();
            text.clone_from(&stdout);
        }
        let (output_file, output_file_fault) = capture.file.describe();
        let (command, may_hide_failure) = (self.title.clone(), self.may_hide_failure);
        Report {
            job_id,
            command,
            state,
            text,
            may_hide_failure,
            stdout,
            stderr,
            truncated,
            output_file,
            output_file_fault,
        }
    }

    /// On a terminal it goes to the program in the foreground, as Ctrl-C does. Otherwise it goes to the whole tree.
    pub async fn signal(&self, signal: Signal) {
        let foreground = self.terminal.lock().as_ref().and_then(|master| rustix::termios::tcgetpgrp(master).ok());
        match foreground {
            Some(group) => drop(kill_process_group(group, signal)),
            None => self.tree.signal(signal).await,
        }
    }

    /// Queues `text` for its standard input.
    pub fn write(&self, mut text: String, mut eof: bool) -> Result<()> {
        ensure!(self.state() == CommandState::Running, "it has ended");
        if self.has_terminal() {
            // The keys Enter and Ctrl-D.
            text = text.replace("\r\n", "\r").replace('\n', "\r") + if std::mem::take(&mut eof) { "\x04" } else { "" };
        }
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
        timeout(KILL_GRACE, self.ended()).await.ok();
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
        self.terminal.lock().take();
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
        match &self.screen {
            None => self.capture.lock().push(stream, bytes),
            Some(screen) => {
                let (scrolled, answers) = screen.lock().show(bytes);
                self.capture.lock().push(stream, scrolled.as_bytes());
                if !answers.is_empty() {
                    self.write(answers, false).ok();
                }
            }
        }
        self.state.send_modify(|_| {});
    }
}

/// Writes what is queued to `stdin`, and closes it when the queue is dropped.
fn feed(mut stdin: pipe::Sender) -> mpsc::Sender<String> {
    let (queue, mut queued) = mpsc::channel::<String>(MAX_QUEUED_INPUTS);
    task::spawn(async move {
        while let Some(text) = queued.recv().await
            && stdin.write_all(text.as_bytes()).await.is_ok()
        {}
    });
    queue
}
