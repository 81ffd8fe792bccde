//! Forwards a loopback port of this host to a port in the sandbox.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use napbox_base::{Error, ErrorKind};
use napbox_shared::link::Reply;
use napbox_shared::protocol::Request;
use napbox_shared::task;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::Lifecycle;
use crate::pool::Member;

/// A quarter of the host's channels, so that a browser cannot keep calls waiting.
const MAX_CONNECTIONS: usize = 64;
/// The backoff after a failed `accept`, usually for lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A sandbox port that is forwarded to this host's loopback. Dropping it closes the port and its connections.
pub struct Preview {
    address: SocketAddr,
    _serving: AbortOnDropHandle<()>,
}

impl Preview {
    /// The listening address on this host.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

#[derive(Clone)]
pub struct Previews {
    lifecycle: Arc<Lifecycle>,
    slots: Arc<Semaphore>,
}

impl Previews {
    pub(crate) fn new(lifecycle: Arc<Lifecycle>) -> Self {
        Self { lifecycle, slots: Semaphore::new(MAX_CONNECTIONS).into() }
    }

    pub async fn open(&self, port: u16, host_port: u16) -> Result<Preview, Error> {
        let refusal = |error| {
            ErrorKind::Conflict.error(format!("cannot preview on the host's port {host_port}: {error}; name another"))
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, host_port)).await.map_err(refusal)?;
        let address = listener.local_addr().map_err(refusal)?;
        self.lifecycle.site.audit().record("preview", &port.to_string(), "ok", json!({ "address": address }));
        let serving = task::spawn(self.clone().serve(listener, port, self.lifecycle.site.keep_alive()));
        Ok(Preview { address, _serving: AbortOnDropHandle::new(serving) })
    }

    async fn serve(self, listener: TcpListener, port: u16, _workspace: Option<Arc<dyn Member>>) {
        let mut connections = JoinSet::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let this = self.clone();
            let slot = self.slots.clone().try_acquire_owned();
            connections.spawn(async move {
                let forwarding = async {
                    let _slot = slot.with_context(|| format!("{MAX_CONNECTIONS} are open already; close some"))?;
                    this.forward(stream, port).await
                };
                if let Err(error) = forwarding.await {
                    tracing::warn!("a connection to the preview of port {port} was closed: {error:#}");
                }
            });
        }
    }

    async fn forward(&self, stream: TcpStream, port: u16) -> Result<()> {
        let awake = self.lifecycle.sandbox.awake().context("the sandbox is asleep; start the server in it")?;
        let mut channel = awake.open(&Request::Connect(port)).await?;
        channel.receive::<Reply<()>>().await??;
        self.lifecycle.restart_idle_clock();
        stream.set_nodelay(true).ok();
        channel.splice(stream).await;
        Ok(())
    }
}
