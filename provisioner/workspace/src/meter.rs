//! Measures what one sandbox uses, and records it beside the calls and never in them.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures::FutureExt;
use futures::future::OptionFuture;
use napbox_base::{WorkspaceFolders, now_ms};
use napbox_sandbox::{Awake, Launch, hook};
use napbox_shared::protocol::Request;
use napbox_shared::task;
use napbox_shared::tree::disk_usage;
use napbox_store::{Store, UsageSpan};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

use crate::Site;

/// The most that a kill of napbox loses.
const INTERVAL: Duration = Duration::from_secs(5);
/// Measuring the files takes a walk through them all.
const INTERVALS_PER_WALK: u32 = 60;
/// A stop waits for both answers.
const CPU_TIMEOUT: Duration = Duration::from_secs(5);
const WALK_TIMEOUT: Duration = Duration::from_secs(30);
/// The figures come from the sandbox. These bounds keep false ones from overflowing the sums.
const MAX_CPU: Duration = Duration::from_secs(1 << 32);
const MAX_BYTES: u64 = 1 << 48;

pub struct Meter {
    store: Store,
    id: String,
    folders: WorkspaceFolders,
    /// If only the sandbox can see its files.
    remote_workdir: Option<String>,
    awake: OnceLock<Weak<Awake>>,
    /// `None` before the sandbox answers and after its end.
    unrecorded: Mutex<Option<Readings>>,
}

struct Readings {
    since: Instant,
    since_ms: i64,
    wakes: u32,
    /// Both since the sandbox's start.
    cpu: Duration,
    recorded_cpu: Duration,
    bytes: Option<u64>,
}

impl Meter {
    /// Call it after all else has added its hooks, so that it measures all and delays none.
    pub fn add_to(launch: &mut Launch, site: &Site, is_a_wake: bool) -> Weak<Self> {
        let meter = Arc::new(Self {
            store: site.host.store.clone(),
            id: site.id().to_string(),
            folders: site.folders(),
            remote_workdir: launch.started.remote.as_ref().map(|remote| remote.workdir.clone()),
            awake: OnceLock::new(),
            unrecorded: Mutex::default(),
        });
        let (starting, stopping, ending) = (meter.clone(), meter.clone(), meter.clone());
        let start = hook(move |awake| async move {
            starting.start(&awake, is_a_wake);
            Ok(())
        });
        launch.on_ready.insert(0, start);
        launch.before_stop.push(hook(|_| async move {
            tokio::join!(stopping.read_cpu(), stopping.read_bytes_in_sandbox());
            Ok(())
        }));
        let others = OptionFuture::from(launch.after_stop.take());
        let end = async move {
            tokio::join!(others, ending.read_bytes_on_host());
            let last = ending.unrecorded.lock().take().map(|mut readings| readings.take_span());
            ending.store(last).await;
        };
        launch.after_stop = Some(end.boxed());
        Arc::downgrade(&meter)
    }

    /// Brings the records up to this moment.
    pub async fn update(&self) {
        tokio::join!(self.read_cpu(), self.read_bytes());
        self.record().await;
    }

    /// Measures the workdir and the home, wherever they are.
    pub async fn read_bytes(&self) -> Option<u64> {
        self.read_bytes_in_sandbox().await.or(self.read_bytes_on_host().await)
    }

    fn start(self: Arc<Self>, awake: &Arc<Awake>, is_a_wake: bool) {
        self.awake.get_or_init(|| Arc::downgrade(awake));
        let (cpu, recorded_cpu, bytes) = Default::default();
        let (since, since_ms, wakes) = (Instant::now(), now_ms(), is_a_wake.into());
        *self.unrecorded.lock() = Some(Readings { since, since_ms, wakes, cpu, recorded_cpu, bytes });
        let this = Arc::downgrade(&self);
        task::spawn(async move {
            for round in 0_u32.. {
                match this.upgrade() {
                    None => return,
                    Some(meter) if round == 0 => meter.record().await,
                    Some(meter) if round % INTERVALS_PER_WALK == 1 => meter.update().await,
                    Some(meter) => meter.read_cpu().then(|()| meter.record()).await,
                }
                sleep(INTERVAL).await;
            }
        });
    }

    async fn read_cpu(&self) {
        let Some(cpu) = self.ask::<Duration>(Request::CpuTime, CPU_TIMEOUT).await else { return };
        // A reading can miss a process that is being reaped.
        self.unrecorded.lock().iter_mut().for_each(|readings| readings.cpu = cpu.clamp(readings.cpu, MAX_CPU));
    }

    async fn read_bytes_in_sandbox(&self) -> Option<u64> {
        Some(self.note_bytes(self.ask(Request::DiskUsage(self.remote_workdir.clone()?), WALK_TIMEOUT).await?))
    }

    async fn read_bytes_on_host(&self) -> Option<u64> {
        let folders = self.remote_workdir.is_none().then(|| self.folders.clone())?;
        Some(self.note_bytes(bytes_on_host(folders).await?))
    }

    fn note_bytes(&self, bytes: u64) -> u64 {
        self.unrecorded.lock().iter_mut().for_each(|readings| readings.bytes = Some(bytes));
        bytes
    }

    async fn ask<T: DeserializeOwned>(&self, request: Request, patience: Duration) -> Option<T> {
        let awake = self.awake.get()?.upgrade()?;
        timeout(patience, awake.ask(&request)).await.ok()?.ok()
    }

    async fn record(&self) {
        let span = self.unrecorded.lock().as_mut().map(Readings::take_span);
        self.store(span).await;
    }

    async fn store(&self, span: Option<UsageSpan>) {
        if let Some(span) = span
            && let Err(error) = self.store.record_usage(self.id.clone(), span).await
        {
            tracing::warn!("cannot record the usage of `{}`: {error:#}", self.id);
        }
    }
}

pub async fn bytes_on_host(WorkspaceFolders { workdir, home, .. }: WorkspaceFolders) -> Option<u64> {
    task::spawn_blocking(move || disk_usage(&[&workdir, &home])).await.ok()
}

impl Readings {
    fn take_span(&mut self) -> UsageSpan {
        let span = UsageSpan {
            began_ms: self.since_ms,
            ended_ms: now_ms(),
            wakes: std::mem::take(&mut self.wakes),
            awake_ms: self.since.elapsed().as_millis() as i64,
            cpu_ms: (self.cpu - self.recorded_cpu).as_millis() as i64,
            bytes: self.bytes.take().map(|bytes| bytes.min(MAX_BYTES) as i64),
        };
        self.since += Duration::from_millis(span.awake_ms.unsigned_abs());
        (self.since_ms, self.recorded_cpu) = (span.ended_ms, self.cpu);
        span
    }
}
