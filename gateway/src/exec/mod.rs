//! Runs shell commands and keeps those that become jobs, and the Python session.

mod capture;
mod command;
mod excerpt;
mod interpreter;
mod output_file;
mod pipes;
mod python;
mod relay;
mod screen;
mod shell;
mod terminal;
mod transcript;
mod updates;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use napbox_shared::link::{Channel, LinkError};
use napbox_shared::protocol::{CommandState, Exec, JobAction, JobRequest, JobSummary, Report, Settings, Shell};
use napbox_shared::random_token;
use parking_lot::Mutex;
use rustix::process::Signal;
use scopeguard::ScopeGuard;
use tokio::time::timeout;

use command::Command;
use output_file::OutputFiles;
use python::Python;
pub use terminal::become_program_on_terminal;

/// How many jobs may run before `background` is refused, and how many that have ended are remembered.
const MAX_JOBS: usize = 64;
/// The longest that a call waits for a terminal's output to come and pause, unless it says otherwise.
const TERMINAL_WAIT: Duration = Duration::from_secs(5);
#[rustfmt::skip]
const SIGNALS: [(&str, Signal); 11] = [
    ("HUP", Signal::HUP), ("INT", Signal::INT), ("QUIT", Signal::QUIT), ("KILL", Signal::KILL), ("USR1", Signal::USR1),
    ("USR2", Signal::USR2), ("TERM", Signal::TERM), ("CONT", Signal::CONT), ("STOP", Signal::STOP),
    ("TSTP", Signal::TSTP), ("WINCH", Signal::WINCH),
];

pub struct Commands {
    jobs: Mutex<Jobs>,
    output_files: Arc<OutputFiles>,
    python: OnceLock<Python>,
}

struct Jobs {
    /// Random, so that an id from an earlier sandbox names no job here.
    id_prefix: String,
    started: u64,
    oldest_first: Vec<(String, Arc<Command>)>,
}

impl Commands {
    pub fn new(settings: &Settings) -> Self {
        let id_prefix = random_token()[..8].to_owned();
        Self {
            jobs: Mutex::new(Jobs { id_prefix, started: 0, oldest_first: Vec::new() }),
            output_files: Arc::new(OutputFiles::new(settings.scratch_dir.clone().into())),
            python: OnceLock::new(),
        }
    }

    pub fn python(&self, settings: &Settings) -> &Python {
        self.python.get_or_init(|| Python::new(settings.clone(), self.output_files.clone()))
    }

    /// Runs a command until it ends or becomes a job. Dropping the future before then kills it.
    async fn run(&self, settings: &Settings, shell: Shell, started: &OnceLock<Arc<Command>>) -> Result<Report> {
        let Shell { background, job_after, timeout: time_limit, tty, .. } = shell;
        // Before anything can fail, since one that the host has sent would otherwise stay in the socket.
        let terminal = tty.then(|| terminal::open(settings)).transpose()?;
        ensure!(
            !(background || tty) || self.jobs.lock().running() < MAX_JOBS,
            "{MAX_JOBS} jobs are running, which is the limit; end one with the `job` tool first"
        );
        let command = Command::start(settings, shell, terminal, self.output_files.clone())?;
        started.get_or_init(|| command.clone());
        // If the caller leaves, it is killed, and listed as a job so that its output so far can still be read.
        let on_cancel = scopeguard::guard(command.clone(), |command| {
            command.cancel();
            self.jobs.lock().add(command);
        });
        let has_ended = match (background, time_limit) {
            (true, _) => false,
            _ if tty => {
                timeout(TERMINAL_WAIT, command.wait_for_update()).await.ok();
                command.state() != CommandState::Running
            }
            (false, None) => timeout(job_after, command.ended()).await.is_ok(),
            (false, Some(_)) => {
                command.ended().await;
                true
            }
        };
        ScopeGuard::into_inner(on_cancel);
        let job_id = (!has_ended).then(|| self.jobs.lock().add(command.clone()));
        Ok(command.take_report(job_id))
    }

    pub async fn relay(&self, settings: &Settings, exec: Exec, channel: Channel) -> Result<(), LinkError> {
        relay::relay(settings, exec, &self.output_files, channel).await
    }

    pub async fn act_on_job(&self, request: JobRequest) -> Result<Report> {
        let JobRequest { id, action, timeout: max_wait } = request;
        let command = self.jobs.lock().find(&id)?;
        let is_sent_something = matches!(action, JobAction::Input { .. } | JobAction::Signal(_));
        let max_wait =
            max_wait.or((is_sent_something && command.has_terminal()).then_some(TERMINAL_WAIT)).unwrap_or_default();
        let waits_for_end = matches!(action, JobAction::Wait);
        match action {
            JobAction::Output | JobAction::Wait => {}
            JobAction::Input { text, eof } => {
                command.write(text, eof).with_context(|| format!("job {id} takes no input"))?
            }
            JobAction::Signal(name) => command.signal(signal_named(&name)?).await,
            JobAction::Kill => command.kill().await,
        }
        if waits_for_end {
            timeout(max_wait, command.ended()).await.ok();
        } else if !max_wait.is_zero() {
            timeout(max_wait, command.wait_for_update()).await.ok();
        }
        Ok(command.take_report(Some(id)))
    }

    pub fn list_jobs(&self) -> Vec<JobSummary> {
        let summarise = |(id, command): &(String, Arc<Command>)| JobSummary {
            id: id.clone(),
            command: command.title.clone(),
            state: command.state(),
        };
        self.jobs.lock().oldest_first.iter().map(summarise).collect()
    }
}

fn signal_named(given: &str) -> Result<Signal> {
    let name = given.trim().trim_start_matches('-').to_ascii_uppercase();
    let is_it = |(known, signal): &&(&str, Signal)| {
        name.trim_start_matches("SIG") == *known || name.parse() == Ok(signal.as_raw())
    };
    let names = || SIGNALS.map(|(name, _)| name).join(", ");
    Ok(SIGNALS
        .iter()
        .find(is_it)
        .with_context(|| format!("job: `signal` must be one of {}, not {given:.20}", names()))?
        .1)
}

impl Jobs {
    fn running(&self) -> usize {
        self.oldest_first.iter().filter(|(_, job)| job.state() == CommandState::Running).count()
    }

    fn add(&mut self, command: Arc<Command>) -> String {
        let mut surplus = (self.oldest_first.len() - self.running()).saturating_sub(MAX_JOBS);
        self.oldest_first.retain(|(_, job)| {
            let is_forgotten = surplus > 0 && job.state() != CommandState::Running;
            surplus -= usize::from(is_forgotten);
            !is_forgotten
        });
        self.started += 1;
        let id = format!("{}-{}", self.id_prefix, self.started);
        self.oldest_first.push((id.clone(), command));
        id
    }

    fn find(&self, id: &str) -> Result<Arc<Command>> {
        let (_, command) = self.oldest_first.iter().find(|(known, _)| known == id).with_context(|| {
            format!(
                "there is no job {id:?}; jobs end with their sandbox, and the action `list` \
                     shows those of this one"
            )
        })?;
        Ok(command.clone())
    }
}
