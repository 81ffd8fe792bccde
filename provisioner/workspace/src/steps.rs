//! Runs the operator's commands in a sandbox, one after another: those of `setup`, and those that prepare an environment.

use anyhow::{Context, Result, bail};
use humantime::format_duration;
use napbox_config::Network;
use napbox_sandbox::Awake;
use napbox_sandbox::backend::Spec;
use napbox_shared::protocol::{CommandState, Report, Request, Shell};

pub struct Step {
    pub name: String,
    pub command: String,
}

impl Step {
    pub fn of_setting<'a>(setting: &'a str, commands: &'a [String]) -> impl Iterator<Item = Self> + 'a {
        let name = move |number| format!("command {number} of `{setting}`");
        (1..).zip(commands).map(move |(number, command)| Self { name: name(number), command: command.clone() })
    }
}

/// What to do about a step that failed in a sandbox of `spec`.
pub fn advice(spec: &Spec) -> &'static str {
    if spec.options.network == Network::None && spec.options.allow_hosts.is_empty() {
        "It ran without a network; if it needs one, set `setup_network = \"open\"` under [sandbox]"
    } else {
        "Correct it under [sandbox]; the next call tries again"
    }
}

/// Stops at the first that fails. Their processes are then ended, since later sandboxes would not have them.
pub async fn run(awake: &Awake, spec: &Spec, title: &str, steps: Vec<Step>, advice: &str) -> Result<()> {
    let (timeout, count) = (spec.options.timeout, steps.len());
    let running = spec.activity.begin(title.into());
    for (done, Step { name, command }) in steps.into_iter().enumerate() {
        running.set_progress(format!("{title}: {name}"), done as f64 / count as f64);
        let shell = Shell::with_timeout(command, timeout);
        let report: Report = awake.ask(&Request::Shell(shell)).await.with_context(|| format!("cannot run {name}"))?;
        let failure = match report.state {
            CommandState::Exited(0) => continue,
            CommandState::Exited(code) => format!("failed with exit code {code}. {advice}"),
            _ => format!("did not end within {}. Raise `timeout` under [sandbox]", format_duration(timeout)),
        };
        let output =
            [report.stdout.trim_end(), report.stderr.trim_end(), &awake.refusals.take_hints().join("\n")].join("\n");
        bail!("{name} {failure}. Its output:\n{}", if output.trim().is_empty() { "(none)" } else { output.trim() });
    }
    awake.ask(&Request::KillAll).await
}
