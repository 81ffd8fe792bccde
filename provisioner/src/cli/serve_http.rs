//! Serves HTTP until a signal, and then lets the calls in flight finish.

use std::io;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use futures::future::FusedFuture;
use napbox_http::{Scope, Server};
use napbox_shared::listen_for_signals;
use napbox_workspace::Workspace;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

/// For the calls that were cut short to tell their clients.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn run(server: Server, workspace: &Workspace) -> Result<()> {
    let server = server.with_peers(napbox_companion::web::FIND_PEER);
    let mut signals = listen_for_signals()?;
    let stopping = CancellationToken::new();
    let links = server.links(&workspace.provisioner, &stopping);
    // A dashboard must not take the port of a server that is about to start.
    if server.scope == Scope::Everything {
        links.resume().await?;
    }
    // With the standard error closed there is nobody to tell.
    server.announce(io::stderr()).ok();
    let (routes, _registration) = napbox_companion::web::register(&server, &workspace.provisioner);
    let mut serving = pin!(server.serve(workspace.provisioner.clone(), links, routes, stopping.clone()).fuse());
    let stop = async {
        if signals.recv().await.is_none() {
            // The process was started with all stop signals ignored.
            std::future::pending::<()>().await;
        }
        stopping.cancel();
        tokio::select! {
            () = sleep(workspace.provisioner.config().http.shutdown_timeout) => {}
            _ = signals.recv() => {}
        }
    };
    tokio::select! {
        () = &mut serving => {}
        () = stop => {}
    }
    if !serving.is_terminated() {
        workspace.provisioner.shutdown().await;
        timeout(FLUSH_TIMEOUT, serving).await.ok();
    }
    napbox_companion::web::shut_down_stand_ins().await;
    Ok(())
}
