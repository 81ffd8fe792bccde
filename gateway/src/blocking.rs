//! Runs file work off the runtime's thread, and stops it when nobody wants its result.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;

/// Set when the future of [`run`] is dropped.
#[derive(Default)]
pub struct Stop(AtomicBool);

pub async fn run<T: Send + 'static>(work: impl FnOnce(&Stop) -> Result<T> + Send + 'static) -> Result<T> {
    let guard = SetOnDrop(Arc::default());
    let stop = guard.0.clone();
    tokio::task::spawn_blocking(move || work(&stop)).await?
}

impl Stop {
    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub fn check(&self) -> io::Result<()> {
        if self.is_set() { Err(io::Error::other("the call was cancelled")) } else { Ok(()) }
    }

    /// Makes `reader` fail once this is set.
    pub fn guard<R: Read>(&self, reader: R) -> Stoppable<'_, R> {
        Stoppable { reader, stop: self }
    }
}

struct SetOnDrop(Arc<Stop>);

impl Drop for SetOnDrop {
    fn drop(&mut self) {
        self.0.0.store(true, Ordering::Relaxed);
    }
}

pub struct Stoppable<'a, R> {
    reader: R,
    stop: &'a Stop,
}

impl<R: Read> Read for Stoppable<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stop.check()?;
        self.reader.read(buffer)
    }
}
