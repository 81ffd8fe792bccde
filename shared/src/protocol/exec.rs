//! Shell commands and jobs.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Signal;
use crate::link::Reply;

/// Runs a shell command. The reply is a [`Report`]; dropping the channel before it kills the command.
#[derive(Serialize, Deserialize)]
pub struct Shell {
    pub command: String,
    /// Where it starts, if not at the start folder.
    pub cwd: Option<String>,
    /// Variables on top of the sandbox's.
    pub env: BTreeMap<String, String>,
    /// Its whole standard input.
    pub stdin: Option<String>,
    pub timeout: Option<Duration>,
    /// Whether it is a job from the start. Without `stdin`, such a job's input stays open.
    pub background: bool,
    /// When it becomes a job, if it has no timeout.
    pub job_after: Duration,
    /// Whether it runs on a terminal. It then becomes a job as soon as its output pauses.
    pub tty: bool,
    /// Whether the reply is [`ShellUpdate`]s instead.
    pub has_updates: bool,
}

#[derive(Serialize, Deserialize)]
pub enum ShellUpdate {
    /// The whole lines of its output so far, or their start and end.
    SoFar(String),
    Ended(Reply<Report>),
}

impl Shell {
    /// A command of napbox's own, which never becomes a job.
    pub fn with_timeout(command: String, timeout: Duration) -> Self {
        let (cwd, env, stdin, background, tty, has_updates) = Default::default();
        Self { command, cwd, env, stdin, timeout: Some(timeout), background, job_after: timeout, tty, has_updates }
    }
}

/// Does something with a job. The reply is a [`Report`].
#[derive(Serialize, Deserialize)]
pub struct JobRequest {
    pub id: String,
    pub action: JobAction,
    /// The longest to wait: for its end after [`JobAction::Wait`], otherwise for its end or for new output.
    /// With `None`, only a terminal that was sent something is waited for.
    pub timeout: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
pub enum JobAction {
    Output,
    Wait,
    /// Writes to its standard input.
    Input {
        text: String,
        eof: bool,
    },
    /// Sends the signal of this name or number.
    Signal(String),
    Kill,
}

/// A command's state, and its output since the last report.
#[derive(Serialize, Deserialize)]
pub struct Report {
    /// Set if the command is a job.
    pub job_id: Option<String>,
    /// The start of the command's text.
    pub command: String,
    pub state: CommandState,
    /// Both streams in order, as plain text. For a terminal, the lines that have scrolled away and then the screen.
    pub text: String,
    /// Whether its errors may be in `stdout` whatever its exit code, as after `2>&1 | tail`.
    pub may_hide_failure: bool,
    /// Its standard output, with a marker where some is left out.
    pub stdout: String,
    /// Its standard error, likewise.
    pub stderr: String,
    pub truncated: bool,
    /// Where long output is kept.
    pub output_file: Option<String>,
    /// Why that file lacks some of the output, or could not be made.
    pub output_file_fault: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommandState {
    Running,
    /// It ended with this code, which is 128 plus the signal if one ended it.
    Exited(i32),
    TimedOut,
    Cancelled,
}

/// One entry of the reply to a request for the list of jobs.
#[derive(Serialize, Deserialize)]
pub struct JobSummary {
    pub id: String,
    /// The start of the command's text.
    pub command: String,
    pub state: CommandState,
}

/// Runs a program and relays its streams.
///
/// After a [`super::Reply`] of `()`, the host sends [`ToProgram`] and the gateway [`FromProgram`]. Dropping the
/// channel kills the program.
#[derive(Default, Serialize, Deserialize)]
pub struct Exec {
    /// The program and its arguments, which need not be UTF-8.
    pub argv: Vec<Vec<u8>>,
    /// A command for the shell, in place of `argv`.
    pub command: Option<String>,
    /// Where it starts, if not at the start folder.
    pub cwd: Option<String>,
    /// When to end it and all that it started, whether or not its output is being read.
    pub timeout: Option<Duration>,
    /// Variables on top of the sandbox's.
    pub env: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
pub enum ToProgram {
    /// The next frame is input. No more may follow until [`FromProgram::InputTaken`], so signals never queue behind it.
    Input,
    InputEnd,
    /// Nobody reads this stream any more.
    Close(Stream),
    /// Sends this signal to the program and all that it started.
    Signal(Signal),
}

/// What the gateway sends during an [`Exec`].
#[derive(Serialize, Deserialize)]
pub enum FromProgram {
    /// The next frame is output.
    Output(Stream),
    /// The last input has been written.
    InputTaken,
    /// The [`Exec::timeout`] ended the program. `Exited` still follows.
    TimedOut,
    /// The program has ended with this code, and all its output has been sent.
    Exited(u8),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Stream {
    Stdout = 0,
    Stderr = 1,
}
