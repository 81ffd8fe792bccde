//! `napbox serve --http`: listens until a signal, and then lets the calls in flight finish.

use std::io;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use futures::future::FusedFuture;
use napbox_shared::signals::listen_for_signals;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::http::{Access, Address, Server};
use crate::{Config, Workspace};

/// Half of what Docker allows before it kills, which leaves time to stop the sandbox.
const CALLS_GRACE: Duration = Duration::from_secs(5);
/// For the calls that were cut short to tell their clients.
const LAST_WRITES: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Arguments {
    /// Serve Streamable HTTP at /mcp, on PORT of this machine alone or on HOST:PORT [default: stdio]
    #[arg(long, value_name = "ADDR")]
    http: Option<Address>,
    /// Ask for no bearer token (NAPBOX_TOKEN); only on loopback, and for a sandbox without a network
    #[arg(long, requires = "http")]
    no_auth: bool,
    #[command(flatten)]
    pub previews: super::preview::Previews,
}

impl Arguments {
    pub fn is_http(&self) -> bool {
        self.http.is_some()
    }

    /// Where to listen and for whom; `None` is stdio.
    pub fn check(&self, config: &Config) -> Result<Option<(Address, Access)>> {
        let Some(address) = self.http.clone() else { return Ok(None) };
        let access = if self.no_auth { Access::without_token(&address, &config.sandbox)? } else { Access::by_token()? };
        Ok(Some((address, access)))
    }
}

pub async fn run(server: Server, workspace: &Workspace) -> Result<()> {
    let mut signals = listen_for_signals()?;
    // With the standard error closed there is nobody to tell.
    server.announce(io::stderr()).ok();
    let stopping = CancellationToken::new();
    let mut serving = pin!(server.serve(workspace.provisioner().clone(), stopping.clone()).fuse());
    let stop = async {
        if signals.recv().await.is_none() {
            // Started with all of them ignored.
            std::future::pending::<()>().await;
        }
        stopping.cancel();
        tokio::select! {
            () = sleep(CALLS_GRACE) => {}
            _ = signals.recv() => {}
        }
    };
    tokio::select! {
        () = &mut serving => {}
        () = stop => {}
    }
    if !serving.is_terminated() {
        workspace.provisioner().shutdown().await;
        timeout(LAST_WRITES, serving).await.ok();
    }
    Ok(())
}
