//! A command that a program runs, and how it ended.

use std::collections::BTreeMap;
use std::time::Duration;

use napbox_base::{Error, ErrorKind};
use napbox_shared::protocol::Exec;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

/// Keeps the request within one frame of the link, however it is escaped.
const MAX_MIB: usize = 8;
const MAX_RECORDED_BYTES: usize = 1 << 20;

/// What `Workspace::exec` runs.
#[derive(Clone, Debug)]
pub struct Command {
    words: Words,
    /// The folder to start in. By default it is the project, or else the workdir.
    pub cwd: Option<String>,
    /// Variables on top of the workspace's.
    pub env: BTreeMap<String, String>,
    /// When to kill it and all that it started. The wake does not count.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug)]
enum Words {
    Shell(String),
    Program(Vec<String>),
}

/// How a command ended.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Exit {
    /// 128 plus the signal, if one ended it.
    pub exit_code: u8,
    /// Whether its timeout ended it.
    pub timed_out: bool,
    /// The checkpoint of its changes to files, if it made any.
    pub checkpoint: Option<String>,
    /// Why it has no checkpoint although history is on, or which limit of the sandbox may have failed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// The protected files whose changes were undone while it ran. Each waits as a request for the operator.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held: Vec<String>,
}

impl Command {
    /// A command for the shell of the `bash` tool.
    pub fn shell(command: impl Into<String>) -> Self {
        Self::of(Words::Shell(command.into()))
    }

    /// A program and its arguments, which no shell reads.
    pub fn program(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::of(Words::Program(argv.into_iter().map(Into::into).collect()))
    }

    fn of(words: Words) -> Self {
        Self { words, cwd: None, env: BTreeMap::new(), timeout: None }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let why = if self.texts().map(|text| text.len() + 1).sum::<usize>() > MAX_MIB << 20 {
            let why = format!("the command and its variables are over {MAX_MIB} MiB; pass the data as its input");
            return Err(ErrorKind::TooLarge.error(why));
        } else if self.words().first().is_none_or(|first| first.trim().is_empty()) {
            "the command is empty; give the command to run"
        } else if self.texts().any(|text| text.contains('\0')) {
            "the command, `cwd` or `env` holds a NUL, which no program takes; pass such data as its input"
        } else if self.env.keys().any(|name| name.is_empty() || name.contains('=')) {
            "`env` has a name that is empty or holds `=`; rename it"
        } else {
            return Ok(());
        };
        Err(ErrorKind::Invalid.error(why))
    }

    /// All in which a skill may be named.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        self.words().iter().chain(&self.cwd).chain(self.env.keys()).chain(self.env.values()).map(String::as_str)
    }

    pub(crate) fn line(&self) -> String {
        self.words().join(" ")
    }

    pub(crate) fn as_arguments(&self) -> Value {
        // The audit log gives longer arguments by size too.
        if let bytes @ MAX_RECORDED_BYTES.. = self.texts().map(str::len).sum() {
            return json!({ "command": format!("({bytes} bytes)") });
        }
        json!({ "command": self.line(), "cwd": self.cwd, "env": self.env })
    }

    /// `env` is the workspace's.
    pub(crate) fn into_request(self, mut env: BTreeMap<String, String>) -> Exec {
        env.extend(self.env);
        let exec = Exec { env, cwd: self.cwd, timeout: self.timeout, ..Exec::default() };
        match self.words {
            Words::Shell(command) => Exec { command: Some(command), ..exec },
            Words::Program(argv) => Exec { argv: argv.into_iter().map(String::into_bytes).collect(), ..exec },
        }
    }

    fn words(&self) -> &[String] {
        match &self.words {
            Words::Shell(command) => std::slice::from_ref(command),
            Words::Program(argv) => argv,
        }
    }
}
