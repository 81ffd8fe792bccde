//! The sandbox's Python session: takes requests in turn, interrupts code, and replaces an interpreter that has ended.
//!
//! The session is no job, so it does not keep the sandbox awake. It is a process like any other, so a change of a
//! file while it lives is not taken for the user's.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use napbox_shared::protocol::{Evaluation, PythonReport, RunPython, SessionEnd, Settings};
use napbox_shared::task;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::capture::{Capture, Output};
use super::interpreter::Interpreter;
use super::output_file::OutputFiles;
use super::pipes::OutputPipes;

/// How long Python may take to start, or to take code while the threads of earlier code keep it busy.
const BEGIN_TIMEOUT: Duration = Duration::from_secs(30);
/// Code gets this many interrupts, with this pause after each, before its session is killed.
const INTERRUPTS: usize = 2;
const INTERRUPT_PAUSE: Duration = Duration::from_millis(2500);

type Caller = oneshot::Sender<Result<PythonReport>>;

/// The work is done in a task of its own, which goes on to interrupt the code when a caller leaves.
pub struct Python(mpsc::UnboundedSender<(RunPython, Caller)>);

impl Python {
    pub fn new(settings: Settings, files: Arc<OutputFiles>) -> Self {
        let (queue, requests) = mpsc::unbounded_channel();
        let streams = Streams { pipes: OutputPipes::default(), capture: Capture::new(files.clone()) };
        task::spawn(Session { settings, files, streams, interpreter: None, untold_end: None }.serve(requests));
        Self(queue)
    }

    pub async fn run(&self, request: RunPython) -> Result<PythonReport> {
        let (caller, report) = oneshot::channel();
        self.0.send((request, caller)).ok();
        report.await.context("the Python session has stopped")?
    }
}

struct Session {
    settings: Settings,
    files: Arc<OutputFiles>,
    streams: Streams,
    interpreter: Option<Interpreter>,
    untold_end: Option<SessionEnd>,
}

impl Session {
    async fn serve(mut self, mut requests: mpsc::UnboundedReceiver<(RunPython, Caller)>) {
        while let Some((request, mut caller)) = self.streams.read_during(requests.recv()).await {
            if caller.is_closed() {
                continue;
            }
            let report = self.run(request, &mut caller).await;
            if let Err(Ok(unheard)) = caller.send(report) {
                self.untold_end = unheard.outcome.err().or(unheard.earlier_end);
            }
        }
    }

    async fn run(&mut self, request: RunPython, caller: &mut Caller) -> Result<PythonReport> {
        let env = self.settings.env_with(&request.env);
        let mut kept = self.interpreter.take();
        if let Some(interpreter) = kept.take_if(|_| request.restart) {
            self.end(interpreter).await;
        }
        if let Some(interpreter) = &mut kept
            && let Err(end) = self.begin(interpreter, &request.code, &env).await
            && let Some(interpreter) = kept.take()
        {
            self.untold_end = Some(end);
            self.end(interpreter).await;
        }
        let is_new = kept.is_none();
        let mut interpreter = match kept {
            Some(interpreter) => interpreter,
            None => self.start(&request, &env).await?,
        };
        let (outcome, timed_out) = self.streams.read_during(evaluate(&mut interpreter, request.timeout, caller)).await;
        if outcome.is_ok() {
            self.streams.catch_up().await;
            self.interpreter = Some(interpreter);
        } else {
            self.end(interpreter).await;
        }
        let mut capture = self.take_capture();
        let Output { streams: [stdout, stderr], text, truncated } = capture.take(false);
        let (output_file, output_file_fault) = capture.file.describe();
        let earlier_end = self.untold_end.take();
        Ok(PythonReport {
            is_new,
            earlier_end,
            timed_out,
            outcome,
            text,
            stdout,
            stderr,
            truncated,
            output_file,
            output_file_fault,
        })
    }

    /// A new interpreter, which has begun the request's code.
    async fn start(&mut self, request: &RunPython, env: &BTreeMap<String, String>) -> Result<Interpreter> {
        let (mut interpreter, pipes) = Interpreter::start(&self.settings, &request.driver, env)?;
        self.streams.pipes = pipes;
        let Err(end) = self.begin(&mut interpreter, &request.code, env).await else { return Ok(interpreter) };
        self.end(interpreter).await;
        let cause = match end {
            SessionEnd::Exited(code) => format!("ended with exit code {code}"),
            SessionEnd::Killed => "did not answer".into(),
        };
        let said = self.take_capture().take(false).text;
        bail!("the sandbox's python3 {cause} as it started, so the code has not run; repair or replace it\n{said}")
    }

    async fn begin(
        &mut self,
        interpreter: &mut Interpreter,
        code: &str,
        env: &BTreeMap<String, String>,
    ) -> Result<(), SessionEnd> {
        let beginning = timeout(BEGIN_TIMEOUT, interpreter.begin(code, env));
        self.streams.read_during(beginning).await.unwrap_or(Err(SessionEnd::Killed))
    }

    async fn end(&mut self, interpreter: Interpreter) {
        self.streams.read_during(interpreter.end()).await;
        self.streams.catch_up().await;
    }

    fn take_capture(&mut self) -> Capture {
        std::mem::replace(&mut self.streams.capture, Capture::new(self.files.clone()))
    }
}

/// Waits for code that has begun, and says whether its time ran out.
async fn evaluate(
    interpreter: &mut Interpreter,
    time_limit: Duration,
    caller: &mut Caller,
) -> (Result<Evaluation, SessionEnd>, bool) {
    let timed_out = tokio::select! {
        biased;
        outcome = interpreter.ended() => return (outcome, false),
        () = caller.closed() => false,
        () = sleep(time_limit) => true,
    };
    for _ in 0..INTERRUPTS {
        interpreter.interrupt();
        if let Ok(outcome) = timeout(INTERRUPT_PAUSE, interpreter.ended()).await {
            return (outcome, timed_out);
        }
    }
    (Err(SessionEnd::Killed), timed_out)
}

/// The session's output. It is read between calls too, or a thread or a child that writes would block.
struct Streams {
    pipes: OutputPipes,
    capture: Capture,
}

impl Streams {
    async fn read_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                outcome = &mut work => return outcome,
                Some((stream, bytes)) = self.pipes.next() => self.capture.push(stream, &bytes),
            }
        }
    }

    async fn catch_up(&mut self) {
        let mut rest = self.pipes.written_so_far();
        while let Some((stream, bytes)) = rest.next().await {
            self.capture.push(stream, &bytes);
        }
    }
}
