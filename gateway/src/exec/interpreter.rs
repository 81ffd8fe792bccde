//! One `python3` that runs the driver, and takes code from the gateway.
//!
//! They talk in lines of JSON over a socket that is the driver's standard input at first, so that the output pipes
//! carry only what the code and its children write.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream as BlockingStream;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{SinkExt, StreamExt};
use napbox_shared::protocol::{Evaluation, SessionEnd, Settings};
use serde::Deserialize;
use serde_json::json;
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::time::timeout;
use tokio_util::codec::{Framed, LinesCodec};

use super::command::KILL_GRACE;
use super::pipes::OutputPipes;
use crate::paths;
use crate::process::{self, ProcessTree, Program};

/// Takes the driver from a variable, so that `pgrep -f` does not match its text. The current folder leaves the path,
/// since a `json.py` there would stand in for the driver's own imports.
const BOOT: &str = "import os, sys; \
    sys.version_info < (3, 6) and sys.exit('this is Python %d.%d, and 3.6 or later is needed' % sys.version_info[:2]); \
    sys.path[:] = filter(None, sys.path); \
    exec(compile(os.environ.pop('__DRIVER'), '<napbox>', 'exec'), {'__name__': '__main__'})";
/// Above the driver's own limit on images, and below the link's on a message.
const MAX_LINE_BYTES: usize = 48 << 20;
/// How long a driver that has closed its socket gets to exit by itself.
const EXIT_WAIT: Duration = Duration::from_secs(2);

pub struct Interpreter {
    tree: ProcessTree,
    lines: Framed<UnixStream, LinesCodec>,
}

#[derive(Deserialize)]
enum FromDriver {
    /// An interrupt reaches the code from now on.
    Begun,
    Ended(Evaluation),
}

impl Interpreter {
    pub fn start(settings: &Settings, driver: &str, env: &BTreeMap<String, String>) -> Result<(Self, OutputPipes)> {
        let cwd = paths::working_folder(settings, None)?;
        let mut env = env.clone();
        env.insert("__DRIVER".into(), driver.into());
        let argv = ["python3", "-u", "-c", BOOT].map(Into::into).into();
        let (socket, its_socket) = BlockingStream::pair()?;
        socket.set_nonblocking(true)?;
        let lines = Framed::new(UnixStream::from_std(socket)?, LinesCodec::new_with_max_length(MAX_LINE_BYTES));
        let ((stdout, its_stdout), (stderr, its_stderr)) = (io::pipe()?, io::pipe()?);
        let pipes = OutputPipes::new(
            pipe::Receiver::from_owned_fd(stdout.into())?,
            Some(pipe::Receiver::from_owned_fd(stderr.into())?),
        );
        let program = Program { argv, env: &env, cwd: &cwd, pipe_stdin: true };
        match process::spawn_on(&program, [its_socket.into(), its_stdout.into(), its_stderr.into()]) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => bail!(
                "this sandbox has no python3 on its PATH, so it cannot run Python; install Python 3 or use an image \
                 that has it"
            ),
            spawned => Ok((Self { tree: spawned.context("cannot start python3")?, lines }, pipes)),
        }
    }

    /// Hands over the code, and waits until it begins. After an error none of it has run.
    pub async fn begin(&mut self, code: &str, env: &BTreeMap<String, String>) -> Result<(), SessionEnd> {
        tokio::select! {
            // If this fails, so does the answer.
            _ = self.lines.send(json!({ "code": code, "env": env }).to_string()) => {}
            _ = self.tree.wait() => {}
        }
        match self.receive().await? {
            FromDriver::Begun => Ok(()),
            FromDriver::Ended(_) => Err(SessionEnd::Killed),
        }
    }

    /// Waits for the end of the code. Cancel-safe.
    pub async fn ended(&mut self) -> Result<Evaluation, SessionEnd> {
        match self.receive().await? {
            FromDriver::Ended(evaluation) => Ok(evaluation),
            FromDriver::Begun => Err(SessionEnd::Killed),
        }
    }

    /// As Ctrl-C does. The child of `os.system` must get it too, since Python ignores it meanwhile.
    pub fn interrupt(&self) {
        self.tree.signal_group(rustix::process::Signal::INT);
    }

    /// Ends it and all that it started.
    pub async fn end(self) {
        // An idle driver exits when its socket closes, and Python then flushes the files that the code left open.
        drop(self.lines);
        timeout(KILL_GRACE, self.tree.wait()).await.ok();
        self.tree.end(KILL_GRACE).await;
    }

    async fn receive(&mut self) -> Result<FromDriver, SessionEnd> {
        let line = tokio::select! {
            biased;
            line = self.lines.next() => line,
            // A forked child may hold the socket open.
            _ = self.tree.wait() => None,
        };
        if let Some(Ok(line)) = line {
            return serde_json::from_str(&line).map_err(|_| SessionEnd::Killed);
        }
        let status = timeout(EXIT_WAIT, self.tree.wait()).await;
        Err(status.map_or(SessionEnd::Killed, |status| SessionEnd::Exited(process::exit_code(status))))
    }
}
