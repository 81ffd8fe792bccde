//! Accepts a bounded number of connections. When all slots are taken, idle connections are closed for new ones.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use http::StatusCode;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use napbox_config::HttpConfig;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Failure;

/// Accepted connections that wait for a slot. Any more wait in the kernel's backlog.
const MAX_WAITING: usize = 128;
/// A connection that was opened or used more recently than this is not evicted.
const MIN_IDLE: Duration = Duration::from_secs(1);
/// How many times a new connection tries to evict others, [`MIN_IDLE`] apart.
const EVICTION_ATTEMPTS: usize = 3;
const MAX_HEADER_BYTES: usize = 64 << 10;

struct Connections {
    routes: Router,
    protocol: http1::Builder,
    limit: usize,
    slots: Semaphore,
    slot_wanted: Notify,
    closing: CancellationToken,
}

/// Returns once `stopping` is cancelled and the requests that had begun are answered.
pub async fn serve(listener: TcpListener, routes: Router, config: &HttpConfig, stopping: CancellationToken) {
    let mut protocol = http1::Builder::new();
    // The timeout also closes a connection that is idle between requests.
    protocol.timer(TokioTimer::new()).header_read_timeout(config.read_timeout);
    protocol.max_header_size(MAX_HEADER_BYTES);
    let limit = connection_limit(config.max_connections);
    let slots = Semaphore::new(limit);
    let (slot_wanted, closing) = Default::default();
    let connections = Arc::new(Connections { routes, protocol, limit, slots, slot_wanted, closing });
    let tasks = TaskTracker::new();
    let queue = Arc::new(Semaphore::new(MAX_WAITING));
    let accepting = async {
        while let Ok(waiting) = queue.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => drop(tasks.spawn(connections.clone().admit(stream, waiting))),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    };
    stopping.run_until_cancelled(accepting).await;
    // In this order, so that a client which reconnects at once is refused, not accepted and then cut off.
    drop(listener);
    connections.closing.cancel();
    tasks.close();
    tasks.wait().await;
}

impl Connections {
    async fn admit(self: Arc<Self>, stream: TcpStream, waiting: OwnedSemaphorePermit) {
        stream.set_nodelay(true).ok();
        // Frees the slot of a client that has vanished, or has read nothing for two minutes.
        #[cfg(target_os = "linux")]
        rustix::net::sockopt::set_tcp_user_timeout(&stream, 120_000).ok();
        match self.acquire_slot().await {
            Some(_slot) => {
                drop(waiting);
                self.serve_connection(stream).await;
            }
            None => self.reject(stream).await,
        }
    }

    async fn acquire_slot(&self) -> Option<SemaphorePermit<'_>> {
        let mut slot = pin!(self.slots.acquire());
        for _ in 0..EVICTION_ATTEMPTS {
            if self.slots.available_permits() == 0 {
                self.slot_wanted.notify_waiters();
            }
            if let Ok(slot) = timeout(MIN_IDLE, &mut slot).await {
                return slot.ok();
            }
        }
        None
    }

    async fn serve_connection(&self, stream: TcpStream) {
        let opened = Instant::now();
        let last_request = Mutex::new(None);
        let routes = TowerToHyperService::new(self.routes.clone());
        let service = service_fn(|request| {
            *last_request.lock() = Some(Instant::now());
            routes.call(request)
        });
        let mut connection = pin!(self.protocol.serve_connection(TokioIo::new(stream), service).with_upgrades());
        let evicted = async {
            self.slot_wanted.notified().await;
            while last_request.lock().unwrap_or(opened).elapsed() < MIN_IDLE {
                self.slot_wanted.notified().await;
            }
        };
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = evicted => {}
            () = self.closing.cancelled() => {}
        }
        // hyper closes an idle connection now and a busy one after its response, but would wait for the rest of a
        // first request's headers.
        if last_request.lock().is_some() {
            connection.as_mut().graceful_shutdown();
            connection.await.ok();
        }
    }

    async fn reject(&self, stream: TcpStream) {
        let why =
            format!("all {} connections are in use; try again, or raise `max_connections` under [http]", self.limit);
        tracing::warn!("{why}");
        let service = service_fn(|request: http::Request<_>| {
            let refusal = Failure::new(StatusCode::SERVICE_UNAVAILABLE, &why);
            std::future::ready(Ok::<_, Infallible>(refusal.into_response_at(request.uri().path())))
        });
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        timeout(MIN_IDLE, connection).await.ok();
    }
}

/// Raises the limit on open files as far as `wanted` connections need, and leaves half of it for everything else.
fn connection_limit(wanted: usize) -> usize {
    let needed = (wanted + MAX_WAITING) as u64 * 2;
    let allowed = napbox_base::open_files::reserve(needed).min(needed);
    (allowed as usize / 2).saturating_sub(MAX_WAITING).max(1)
}
