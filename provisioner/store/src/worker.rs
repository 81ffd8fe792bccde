//! A thread that does one job at a time, in the order of asking.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};
use std::thread;

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use tokio::sync::oneshot;

type Job = Box<dyn FnOnce() + Send>;

/// It starts with its first job, and ends when this is dropped.
///
/// Tokio's blocking threads would not do: work on all of them may be waiting for the store.
pub struct Worker {
    name: &'static str,
    jobs: Mutex<Option<Sender<Job>>>,
}

impl Worker {
    pub fn new(name: &'static str) -> Self {
        Self { name, jobs: Mutex::default() }
    }

    /// Once asked for, `job` is done even if the caller leaves.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        self.send(Box::new(|| drop(answer.send(job()))))?;
        answered.await.context("the store broke off")?
    }

    fn send(&self, job: Job) -> Result<()> {
        let mut jobs = self.jobs.lock();
        let jobs = match &mut *jobs {
            Some(jobs) => jobs,
            unstarted => {
                let (jobs, queue) = channel::<Job>();
                let work = || queue.into_iter().for_each(|job| drop(catch_unwind(AssertUnwindSafe(job))));
                thread::Builder::new().name(self.name.into()).spawn(work).context("cannot start the store")?;
                unstarted.insert(jobs)
            }
        };
        jobs.send(job).map_err(|_| anyhow!("the store broke off"))
    }
}
