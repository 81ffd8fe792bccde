//! `napbox prepare`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use napbox_base::Activity;
use napbox_shared::listen_for_signals;
use napbox_workspace::Provisioner;

use super::output::print;
use super::progress_bar;

#[derive(clap::Args)]
#[command(after_help = examples!["napbox prepare --config napbox.toml", "napbox prepare --config napbox.toml --rebuild"])]
pub struct Arguments {
    /// Build it even if it is there, as for newer packages or after an image has changed under its name
    #[arg(long)]
    rebuild: bool,
}

pub async fn run(provisioner: &Provisioner, Arguments { rebuild }: Arguments) -> Result<ExitCode> {
    let mut signals = listen_for_signals()?;
    let activity = Activity::default();
    let preparing = provisioner.prepare(rebuild, activity.clone());
    let has_environment = tokio::select! {
        outcome = progress_bar::during(&activity, "Preparing the environment", preparing) => outcome?,
        Some(_) = signals.recv() => bail!("interrupted; the environment is as it was"),
    };
    print(match has_environment {
        true => "The environment is ready.\n",
        false => "There is nothing to prepare: the configuration has no `extra_pip` or `prepare` under [sandbox].\n",
    })?;
    Ok(ExitCode::SUCCESS)
}
