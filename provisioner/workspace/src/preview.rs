//! Connections to a port in the sandbox: for a link, and from a loopback port of this host.

use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use napbox_base::{Error, ErrorKind};
use napbox_shared::link::{Channel, Reply};
use napbox_shared::protocol::Request;
use napbox_shared::task;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio_util::io::InspectWriter;
use tokio_util::task::AbortOnDropHandle;

use crate::Lifecycle;
use crate::pool::Member;

/// A quarter of the host's channels, so that a browser cannot keep calls waiting.
const MAX_CONNECTIONS: usize = 64;
const BUFFER_BYTES: usize = 64 << 10;
/// For the last bytes of a dropped connection to reach the server.
const LINGER: Duration = Duration::from_secs(1);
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
            connections.spawn(async move {
                stream.set_nodelay(true).ok();
                match this.open_channel(port).await {
                    Ok(channel) => channel.splice(stream).await,
                    Err(error) => tracing::warn!("a connection to the preview of port {port} was closed: {error}"),
                }
            });
        }
    }

    /// A connection to the sandbox's `port`. Dropping it frees its slot, whatever the server does.
    pub async fn connect(&self, port: u16) -> Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>, Error> {
        let channel = self.open_channel(port).await?;
        let (near, far) = tokio::io::duplex(BUFFER_BYTES);
        let (in_use, dropped) = oneshot::channel::<()>();
        task::spawn(async move {
            let mut splicing = pin!(channel.splice(far));
            tokio::select! {
                () = &mut splicing => {}
                _ = dropped => tokio::time::timeout(LINGER, splicing).await.unwrap_or(()),
            }
        });
        let lifecycle = self.lifecycle.clone();
        Ok(InspectWriter::new(near, move |_: &[u8]| {
            let _in_use = &in_use;
            lifecycle.restart_idle_clock();
        }))
    }

    /// One of the connections that the workspace's previews and links may have.
    pub fn take_slot(&self) -> Result<OwnedSemaphorePermit, Error> {
        let why = format!("the workspace's links and previews have {MAX_CONNECTIONS} connections already; close some");
        self.slots.clone().try_acquire_owned().map_err(|_| ErrorKind::Unavailable.error(why))
    }

    /// It never wakes the sandbox, since no server would be running there.
    async fn open_channel(&self, port: u16) -> Result<Channel, Error> {
        let slot = self.take_slot()?;
        let opening = async {
            let awake = self.lifecycle.sandbox.awake().context("the sandbox is asleep; start the server in it")?;
            let mut channel = awake.open(&Request::Connect(port)).await?;
            channel.receive::<Reply<()>>().await??;
            anyhow::Ok(channel)
        };
        let mut channel = opening.await.map_err(|error| ErrorKind::Unavailable.error(error))?;
        channel.hold(slot);
        self.lifecycle.restart_idle_clock();
        Ok(channel)
    }
}
