//! Forwards a loopback port of this host to a port in the sandbox.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use napbox_shared::protocol::{Reply, Request};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::Workspace;
use crate::{Error, ErrorKind};

/// A quarter of the host's channels, so that a browser cannot keep calls waiting.
const MAX_CONNECTIONS: usize = 64;
/// Until descriptors may be free again.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A port of the sandbox that this host's loopback offers. Dropping it closes the port and its connections.
pub struct Preview {
    address: SocketAddr,
    _serving: AbortOnDropHandle<()>,
}

impl Preview {
    /// Where it listens on this host.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Workspace {
    /// Offers the sandbox's `port` at `host_port` of 127.0.0.1, or with 0 at a free one.
    ///
    /// A connection never wakes the sandbox, since no server would be running in it.
    pub async fn preview(&self, port: u16, host_port: u16) -> Result<Preview, Error> {
        let refusal = |error| {
            ErrorKind::Conflict.error(format!("cannot preview on the host's port {host_port}: {error}; name another"))
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, host_port)).await.map_err(refusal)?;
        let address = listener.local_addr().map_err(refusal)?;
        self.audit().record("preview", &port.to_string(), "ok", json!({ "address": address }));
        let serving = tokio::spawn(self.clone().serve_preview(listener, port));
        Ok(Preview { address, _serving: AbortOnDropHandle::new(serving) })
    }

    async fn serve_preview(self, listener: TcpListener, port: u16) {
        // Shared by all previews of the workspace.
        let places = self.0.preview_places.get_or_init(|| Semaphore::new(MAX_CONNECTIONS).into()).clone();
        let mut connections = JoinSet::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let (workspace, place) = (self.clone(), places.clone().try_acquire_owned());
            connections.spawn(async move {
                let forwarding = async {
                    let _place = place.with_context(|| format!("{MAX_CONNECTIONS} are open already; close some"))?;
                    workspace.forward(stream, port).await
                };
                if let Err(error) = forwarding.await {
                    tracing::warn!("a connection to the preview of port {port} was closed: {error:#}");
                }
            });
        }
    }

    async fn forward(&self, stream: TcpStream, port: u16) -> Result<()> {
        let awake = self.0.sandbox.awake().context("the sandbox is asleep; start the server in it")?;
        let mut channel = awake.open(&Request::Connect(port)).await?;
        channel.receive::<Reply<()>>().await??;
        self.restart_idle_clock();
        stream.set_nodelay(true).ok();
        channel.splice(stream).await;
        Ok(())
    }
}
