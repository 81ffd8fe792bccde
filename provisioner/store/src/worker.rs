//! A thread that runs jobs one at a time, first in, first out.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};
use std::thread;

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use tokio::sync::oneshot;

type Job = Box<dyn FnOnce() + Send>;

/// The thread starts with the first job, and exits when this is dropped.
///
/// Tokio's blocking pool could deadlock: all of its threads may be waiting for the store.
pub struct Worker {
    name: &'static str,
    jobs: Mutex<Option<Sender<Job>>>,
}

impl Worker {
    pub fn new(name: &'static str) -> Self {
        Self { name, jobs: Mutex::default() }
    }

    /// Once queued, `job` runs even if the caller is cancelled.
    pub fn run<T: Send + 'static, F: FnOnce() -> Result<T> + Send + 'static>(
        &self,
        job: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let (answer, answered) = oneshot::channel();
        let sent = self.send(Box::new(|| drop(answer.send(job()))));
        async {
            sent?;
            answered.await.context("the store broke off")?
        }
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
