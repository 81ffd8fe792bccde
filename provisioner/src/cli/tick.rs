//! `napbox tick`.

use std::process::ExitCode;

use anyhow::Result;
use futures::future::join_all;
use napbox_companion::plans::{Job, take_due_jobs};
use napbox_config::Config;
use napbox_shared::listen_for_signals;
use napbox_workspace::{Owner, Provisioner};

use super::output::print;
use crate::EXTENSIONS;

pub async fn run(config: Config) -> Result<ExitCode> {
    let mut signals = listen_for_signals()?;
    let provisioner = Provisioner::new(config, Owner::Tenant, EXTENSIONS);
    let run = |job: Job| async move {
        let name = format!("{}: mission {}", job.workspace.id(), job.plan_id);
        let has_passed = job.run().await;
        print(format!("{name} {}\n", if has_passed { "passed" } else { "did not pass" })).is_ok() && has_passed
    };
    let runs = join_all(take_due_jobs(&provisioner, None).await?.into_iter().map(run));
    let have_passed = tokio::select! {
        outcomes = runs => outcomes.into_iter().all(|has_passed| has_passed),
        Some(_) = signals.recv() => false,
    };
    provisioner.shutdown().await;
    Ok(if have_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
