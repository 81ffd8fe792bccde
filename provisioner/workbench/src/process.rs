//! One program in a fence: its input, its bounded output and its end.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use napbox_base::host_path;
use napbox_sandbox::Awake;
use napbox_shared::is_program;
use napbox_shared::link::{LinkError, Reply};
use napbox_shared::protocol::{Exec, FromProgram, Request, ToProgram};

use crate::posture::Bounds;
use crate::refusal::refuse;

const INPUT_CHUNK_BYTES: usize = 64 << 10;

pub struct Program {
    pub argv: Vec<String>,
    pub stdin: String,
}

pub struct Finished {
    /// `None` unless it ran to its end.
    pub exit_code: Option<u8>,
    pub timed_out: bool,
    pub stdout: String,
    pub stderr: String,
    pub truncated: bool,
    pub duration: Duration,
    pub notes: Vec<String>,
}

/// A program that does not end by itself is killed in the background.
pub async fn run(
    awake: &Awake,
    program: &Program,
    bounds: Bounds,
    stop: impl Future<Output = String>,
) -> Result<Finished> {
    let began = Instant::now();
    let mut outputs = [Capture::new(bounds.max_output), Capture::new(bounds.max_output)];
    let (exit_code, timed_out, notes) = tokio::select! {
        code = relay(awake, program, &mut outputs) => match code {
            Ok(code) => (Some(code), false, Vec::new()),
            Err(error) if error.is::<LinkError>() => (None, false, vec!["Its fence ended under it.".to_owned()]),
            Err(error) => return Err(error),
        },
        () = tokio::time::sleep(bounds.timeout) => {
            (None, true, vec![format!("It was killed after {} s, with all that it started.", bounds.timeout.as_secs_f64())])
        }
        reason = stop => (None, false, vec![format!("It was killed: {reason}")]),
    };
    let truncated = outputs.iter().any(|output| output.left_out > 0);
    let [stdout, stderr] = outputs.map(Capture::into_text);
    if let (Some(127), Some(name)) = (exit_code, program.argv.first())
        && stderr.starts_with(&format!("napbox: {name}: command not found"))
    {
        refuse!(Unavailable, "the fence has no `{name}`; {}", advice_for_missing(name));
    }
    Ok(Finished { exit_code, timed_out, stdout, stderr, truncated, duration: began.elapsed(), notes })
}

fn advice_for_missing(name: &str) -> String {
    if name.contains('/') {
        return "restore the project's environment with code_project_deps_install".into();
    }
    if let Some(folder) = host_path().into_iter().find(|folder| is_program(&folder.join(name))) {
        return format!("the host has it in {}, which the operator can add to `workbench.read_only`", folder.display());
    }
    "ask the operator to install it, and to name its folder in `workbench.read_only` unless that is in /usr".into()
}

async fn relay(awake: &Awake, program: &Program, outputs: &mut [Capture; 2]) -> Result<u8> {
    let argv = program.argv.iter().map(|word| word.clone().into_bytes()).collect();
    let mut channel = awake.open(&Request::Exec(Exec { argv, ..Exec::default() })).await?;
    channel.receive::<Reply<()>>().await??;
    let (mut sending, mut receiving) = channel.split();
    let taken = tokio::sync::Notify::new();
    let feed = async {
        for chunk in program.stdin.as_bytes().chunks(INPUT_CHUNK_BYTES) {
            sending.send(&ToProgram::Input).await?;
            sending.send_bytes(Bytes::copy_from_slice(chunk)).await?;
            taken.notified().await;
        }
        sending.send(&ToProgram::InputEnd).await
    };
    let mut listen = std::pin::pin!(async {
        loop {
            match receiving.receive().await? {
                FromProgram::Exited(code) => return Ok(code),
                FromProgram::TimedOut => {}
                FromProgram::InputTaken => taken.notify_one(),
                FromProgram::Output(stream) => outputs[stream as usize].push(&receiving.receive_bytes().await?),
            }
        }
    });
    tokio::select! {
        code = &mut listen => code,
        // A failed write may only mean that the program has exited, which `listen` will report.
        _ = feed => listen.await,
    }
}

/// The start and the end of a stream, since errors come last.
struct Capture {
    limit: usize,
    start: Vec<u8>,
    end: VecDeque<u8>,
    left_out: u64,
}

impl Capture {
    fn new(limit: u64) -> Self {
        Self { limit: limit as usize, start: Vec::new(), end: VecDeque::new(), left_out: 0 }
    }

    fn push(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(self.limit / 2 - self.start.len()));
        self.start.extend(first);
        self.end.extend(rest);
        let excess = self.end.len().saturating_sub(self.limit.div_ceil(2));
        self.end.drain(..excess);
        self.left_out += excess as u64;
    }

    fn into_text(mut self) -> String {
        if self.left_out > 0 {
            self.start.extend(format!("\n[{} bytes left out]\n", self.left_out).bytes());
        }
        self.start.extend(self.end);
        String::from_utf8_lossy(&self.start).into_owned()
    }
}
