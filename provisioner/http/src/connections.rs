//! Accepts connections, a bounded number at a time. Those that do nothing give way to new ones.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::response::IntoResponse;
use http::StatusCode;
use http::header::RETRY_AFTER;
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

use crate::Refusal;

/// Connections that are accepted and wait for a place. Any more wait in the system's backlog.
const MAX_WAITING: usize = 128;
/// A connection that was opened or used more recently than this is not asked to give way.
const IN_USE: Duration = Duration::from_secs(1);
/// A newcomer asks the others to give way this many times, with `IN_USE` between.
const ATTEMPTS: usize = 3;
const MAX_HEADER_BYTES: usize = 64 << 10;

struct Connections {
    routes: Router,
    protocol: http1::Builder,
    limit: usize,
    places: Semaphore,
    crowded: Notify,
    stopping: CancellationToken,
}

/// Returns once `stopping` is cancelled and the requests that had begun are answered.
pub async fn serve(listener: TcpListener, routes: Router, config: &HttpConfig, stopping: CancellationToken) {
    let mut protocol = http1::Builder::new();
    // The timeout also closes a connection that is idle between requests.
    protocol.timer(TokioTimer::new()).header_read_timeout(config.read_timeout);
    protocol.max_header_size(MAX_HEADER_BYTES);
    let limit = within_open_files(config.max_connections);
    let places = Semaphore::new(limit);
    let crowded = Notify::new();
    let all = Arc::new(Connections { routes, protocol, limit, places, crowded, stopping });
    let tasks = TaskTracker::new();
    let queue = Arc::new(Semaphore::new(MAX_WAITING));
    let accepting = async {
        while let Ok(waiting) = queue.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => drop(tasks.spawn(all.clone().admit(stream, waiting))),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    };
    all.stopping.run_until_cancelled(accepting).await;
    drop(listener);
    tasks.close();
    tasks.wait().await;
}

impl Connections {
    async fn admit(self: Arc<Self>, stream: TcpStream, waiting: OwnedSemaphorePermit) {
        stream.set_nodelay(true).ok();
        // Frees the place of a client that has vanished, or that has taken nothing for two minutes.
        #[cfg(target_os = "linux")]
        rustix::net::sockopt::set_tcp_user_timeout(&stream, 120_000).ok();
        match self.find_place().await {
            Some(_place) => {
                drop(waiting);
                self.converse(stream).await;
            }
            None => self.turn_away(stream).await,
        }
    }

    async fn find_place(&self) -> Option<SemaphorePermit<'_>> {
        let mut place = pin!(self.places.acquire());
        for _ in 0..ATTEMPTS {
            if self.places.available_permits() == 0 {
                self.crowded.notify_waiters();
            }
            if let Ok(place) = timeout(IN_USE, &mut place).await {
                return place.ok();
            }
        }
        None
    }

    async fn converse(&self, stream: TcpStream) {
        let opened = Instant::now();
        let last_request = Mutex::new(None);
        let routes = TowerToHyperService::new(self.routes.clone());
        let service = service_fn(|request| {
            *last_request.lock() = Some(Instant::now());
            routes.call(request)
        });
        let mut connection = pin!(self.protocol.serve_connection(TokioIo::new(stream), service));
        let asked_to_give_way = async {
            self.crowded.notified().await;
            while last_request.lock().unwrap_or(opened).elapsed() < IN_USE {
                self.crowded.notified().await;
            }
        };
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = asked_to_give_way => {}
            () = self.stopping.cancelled() => {}
        }
        // hyper closes an idle connection now and a busy one after its response, but would wait for the rest of a
        // first request's headers.
        if last_request.lock().is_some() {
            connection.as_mut().graceful_shutdown();
            connection.await.ok();
        }
    }

    async fn turn_away(&self, stream: TcpStream) {
        let why =
            format!("all {} connections are in use; try again, or raise `max_connections` under [http]", self.limit);
        tracing::warn!("{why}");
        let service = service_fn(|_| async {
            let refusal = Refusal::new(StatusCode::SERVICE_UNAVAILABLE, &why);
            Ok::<_, Infallible>(([(RETRY_AFTER, "1")], refusal).into_response())
        });
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        timeout(IN_USE, connection).await.ok();
    }
}

/// Raises the limit on open files as far as `wanted` connections need, and leaves half of it for everything else.
fn within_open_files(wanted: usize) -> usize {
    let needed = (wanted + MAX_WAITING) as u64 * 2;
    let allowed = napbox_base::open_files::reserve(needed).min(needed);
    (allowed as usize / 2).saturating_sub(MAX_WAITING).max(1)
}
