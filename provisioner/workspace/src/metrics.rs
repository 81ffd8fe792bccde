//! A provisioner's metrics, in Prometheus's text format.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use napbox_store::Store;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{Pool, Spares};

/// The upper bounds of the histogram of wake times, in seconds.
const WAKE_BUCKETS: [f64; 12] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 300.0];

#[derive(Clone, Default)]
pub struct Counters(Arc<Mutex<Counts>>);

#[derive(Clone, Default)]
struct Counts {
    wakes: BTreeMap<String, u64>,
    failures: u64,
    ready: u64,
    ready_within: [u64; WAKE_BUCKETS.len()],
    seconds_to_ready: f64,
}

/// One start attempt. It counts as failed if it is dropped without having succeeded or been cancelled.
pub struct Attempt {
    counters: Counters,
    began: Instant,
    stop: CancellationToken,
    is_ready: AtomicBool,
}

impl Attempt {
    /// Returns how long the start took, in milliseconds.
    pub fn succeed(&self) -> u64 {
        let took = self.began.elapsed();
        self.is_ready.store(true, Ordering::Relaxed);
        let mut counts = self.counters.0.lock();
        counts.ready += 1;
        counts.seconds_to_ready += took.as_secs_f64();
        for (count, bound) in counts.ready_within.iter_mut().zip(WAKE_BUCKETS) {
            *count += u64::from(took.as_secs_f64() <= bound);
        }
        took.as_millis() as u64
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.counters.0.lock().failures += u64::from(!*self.is_ready.get_mut() && !self.stop.is_cancelled());
    }
}

impl Counters {
    pub fn begin_wake(&self, reason: &str, stop: &CancellationToken) -> Arc<Attempt> {
        // Bound the label's cardinality: a reason with a space contains the name of a server or a tool.
        let class = match reason.split_once(' ') {
            None => reason,
            Some(("discovery", _)) => "discovery",
            Some(_) => "server",
        };
        *self.0.lock().wakes.entry(class.to_owned()).or_default() += 1;
        Attempt { counters: self.clone(), began: Instant::now(), stop: stop.clone(), is_ready: false.into() }.into()
    }

    /// The body of `/metrics`, whose type is `text/plain; version=0.0.4`.
    pub async fn render(&self, store: &Store, pool: &Pool, spares: &Spares) -> Result<String> {
        let (workspaces, woken) = store.count_workspaces().await?;
        let counts = self.0.lock().clone();

        let wakes = counts.wakes.iter().map(|(reason, count)| format!("{{reason=\"{reason}\"}} {count}"));
        let buckets = WAKE_BUCKETS.iter().zip(counts.ready_within);
        let times = buckets.map(|(bound, count)| format!("_bucket{{le=\"{bound}\"}} {count}")).chain([
            format!("_bucket{{le=\"+Inf\"}} {}", counts.ready),
            format!("_sum {}", counts.seconds_to_ready),
            format!("_count {}", counts.ready),
        ]);
        let one = |value: u64| vec![format!(" {value}")];
        let refusals = pool.refusals.load(Ordering::Relaxed);
        let [awake, ready] = [pool.taken_slots(), spares.ready()];
        let families = [
            ("wakes_total", "counter", "Sandbox starts, by what asked for them.", wakes.collect()),
            ("wake_duration_seconds", "histogram", "From leaving the queue to being ready.", times.collect()),
            ("wake_failures_total", "counter", "Starts that failed.", one(counts.failures)),
            ("wake_refusals_total", "counter", "Starts that found no slot in the pool.", one(refusals)),
            ("sandboxes_awake", "gauge", "Sandboxes that are starting, awake or stopping.", one(awake as u64)),
            ("sandboxes_ready", "gauge", "Sandboxes that are kept ready for new workspaces.", one(ready as u64)),
            ("wakes_queued", "gauge", "Starts that wait for a slot.", one(pool.queued() as u64)),
            ("workspaces", "gauge", "Workspaces in the state directory.", one(workspaces.into())),
            ("workspaces_never_woken", "gauge", "Those that never woke.", one((workspaces - woken).into())),
        ];
        let render = |(name, kind, help, samples): (&str, &str, &str, Vec<String>)| {
            let samples: String = samples.iter().map(|sample| format!("napbox_{name}{sample}\n")).collect();
            format!("# HELP napbox_{name} {help}\n# TYPE napbox_{name} {kind}\n{samples}")
        };
        Ok(families.map(render).concat())
    }
}
