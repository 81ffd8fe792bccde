//! `napbox dashboard` and `napbox tick`.

use std::process::ExitCode;

use anyhow::Result;
use futures::future::join_all;
use napbox_shared::signals::listen_for_signals;

use super::{USAGE_ERROR, print, report, serve_http};
use crate::companion::plans::{Job, take_due_jobs};
use crate::http::{Access, Address, Scope, Server};
use crate::{Config, Provisioner};

#[derive(clap::Args)]
pub struct DashboardArguments {
    /// Listen on PORT of this machine alone, or on HOST:PORT
    #[arg(long, value_name = "ADDR", default_value = "7420")]
    http: Address,
}

pub async fn dashboard(config: Config, arguments: DashboardArguments) -> Result<ExitCode> {
    let server = match Access::by_token() {
        Ok(access) => Server::bind(arguments.http, access).await?.only(Scope::Dashboard),
        Err(error) => return Ok(report(&error, USAGE_ERROR.into())),
    };
    let id = config.workspace.id.clone();
    let provisioner = Provisioner::new(config);
    let served = serve_http::run(server, &provisioner.workspace(id)).await;
    provisioner.shutdown().await;
    served.map(|()| ExitCode::SUCCESS)
}

pub async fn tick(config: Config) -> Result<ExitCode> {
    let mut signals = listen_for_signals()?;
    let provisioner = Provisioner::new(config);
    let run = |job: Job| async move {
        let name = format!("{}: mission {}", job.workspace.id(), job.plan_id);
        let has_passed = job.run().await;
        print(format!("{name} {}\n", if has_passed { "passed" } else { "did not pass" })).is_ok() && has_passed
    };
    let runs = join_all(take_due_jobs(&provisioner, None)?.into_iter().map(run));
    let have_passed = tokio::select! {
        outcomes = runs => outcomes.into_iter().all(|has_passed| has_passed),
        Some(_) = signals.recv() => false,
    };
    provisioner.shutdown().await;
    Ok(if have_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
