//! The Python session.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Runs code in the sandbox's one Python session, after the requests before it.
///
/// The reply is a [`PythonReport`]; dropping the channel before it interrupts the code.
#[derive(Serialize, Deserialize)]
pub struct RunPython {
    /// The source of the program that runs the code, in case the session has to be started.
    pub driver: String,
    pub code: String,
    /// Variables on top of the sandbox's.
    pub env: BTreeMap<String, String>,
    /// Counts from when the code begins.
    pub timeout: Duration,
    /// Whether to end the session first.
    pub restart: bool,
}

#[derive(Serialize, Deserialize)]
pub struct PythonReport {
    /// Whether a session was started for this code.
    pub is_new: bool,
    /// Why the session before it ended, if no report has said so.
    pub earlier_end: Option<SessionEnd>,
    pub timed_out: bool,
    pub outcome: Result<Evaluation, SessionEnd>,
    /// Both streams since the last report, in order, as plain text.
    pub text: String,
    pub stdout: String,
    pub stderr: String,
    pub truncated: bool,
    /// Where long output is kept.
    pub output_file: Option<String>,
    /// Why that file lacks some of the output, or could not be made.
    pub output_file_fault: Option<String>,
}

/// What the driver says of code that has ended.
#[derive(Default, Serialize, Deserialize)]
pub struct Evaluation {
    /// The last expression, as Python shows it.
    pub value: Option<String>,
    /// The class of the exception that ended the code.
    pub error: Option<String>,
    pub traceback: Option<String>,
    /// In base64.
    pub images: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum SessionEnd {
    /// Python ended with this code, which is 128 plus the signal if one ended it.
    Exited(i32),
    /// It was killed, because it went on after an interrupt or did not answer.
    Killed,
}
