//! For unit tests: a backend without processes, whose gateway is a task.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use futures::future::BoxFuture;
use napbox_shared::link::{self, Channel, End, Link, Reply};
use napbox_shared::protocol::{Ready, Request, Settings};
use parking_lot::Mutex;
use tokio::io::DuplexStream;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::Start;
use crate::backend::{Instance, Started};

pub const TIMEOUT: Duration = Duration::from_secs(30);
/// How long a start takes, and a stop.
pub const DELAY: Duration = Duration::from_millis(500);

type Handler = Box<dyn Fn(Request, Channel) -> BoxFuture<'static, ()> + Send + Sync>;

#[derive(Default)]
pub struct FakeBackend {
    pub starts: AtomicUsize,
    /// The sandboxes that have started and not yet been stopped.
    pub running: AtomicUsize,
    pub fails: AtomicBool,
    /// Its gateways then answer nothing.
    pub is_frozen: AtomicBool,
    pub handler: Option<Handler>,
    pub killed: Mutex<CancellationToken>,
}

struct FakeInstance(Arc<FakeBackend>, CancellationToken);

impl FakeBackend {
    pub fn start(self: &Arc<Self>) -> Result<Start> {
        let backend = self.clone();
        Ok(Start::new(TIMEOUT, async move {
            let number = backend.starts.fetch_add(1, SeqCst);
            sleep(DELAY).await;
            ensure!(!backend.fails.load(SeqCst), "no room");
            backend.running.fetch_add(1, SeqCst);
            let (stream, far_end) = tokio::io::duplex(64 << 10);
            let killed = backend.killed.lock().clone();
            tokio::spawn(backend.clone().serve(far_end));
            let instance = Box::new(FakeInstance(backend, killed));
            let (settings, remote, lease) = Default::default();
            Ok(Started { sandbox_id: number.to_string(), stream: Box::new(stream), settings, instance, remote, lease }
                .into())
        }))
    }

    pub fn kill(&self) {
        std::mem::take(&mut *self.killed.lock()).cancel();
    }

    async fn serve(self: Arc<Self>, mut stream: DuplexStream) -> Option<()> {
        link::receive_hello::<Settings>(&mut stream).await.ok()?;
        self.unless_frozen().await;
        link::send_hello(&mut stream, &Reply::Ok(Ready {})).await.ok()?;
        let (_link, mut incoming) = Link::start(stream, End::Gateway);
        loop {
            tokio::spawn(self.clone().answer(incoming.recv().await?));
        }
    }

    async fn answer(self: Arc<Self>, mut channel: Channel) -> Option<()> {
        let request = channel.receive().await.ok()?;
        if !matches!(request, Request::Lease) {
            self.unless_frozen().await;
            self.handler.as_ref()?(request, channel).await;
            return None;
        }
        loop {
            let renewal = channel.receive_bytes().await.ok()?;
            self.unless_frozen().await;
            channel.send_bytes(renewal).await.ok()?;
        }
    }

    async fn unless_frozen(&self) {
        if self.is_frozen.load(SeqCst) {
            std::future::pending().await
        }
    }
}

#[async_trait]
impl Instance for FakeInstance {
    async fn ended(&mut self) {
        self.1.cancelled().await;
    }

    async fn stop(self: Box<Self>) -> String {
        sleep(DELAY).await;
        self.0.running.fetch_sub(1, SeqCst);
        "it was killed".into()
    }
}
