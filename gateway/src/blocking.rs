//! Runs file work off the runtime's thread, and stops it when nobody wants its result.

use std::io::{self, Read};

use anyhow::Result;
use napbox_shared::task;
use tokio_util::sync::CancellationToken;

/// Set when the future of [`run`] is dropped.
pub struct Stop(CancellationToken);

pub async fn run<T: Send + 'static>(work: impl FnOnce(&Stop) -> Result<T> + Send + 'static) -> Result<T> {
    let stop = Stop(CancellationToken::new());
    let _set_on_drop = stop.0.clone().drop_guard();
    task::spawn_blocking(move || work(&stop)).await?
}

impl Stop {
    pub fn is_set(&self) -> bool {
        self.0.is_cancelled()
    }

    pub fn check(&self) -> io::Result<()> {
        if self.is_set() { Err(io::Error::other("the call was cancelled")) } else { Ok(()) }
    }

    /// Makes `reader` fail once this is set.
    pub fn guard<R: Read>(&self, reader: R) -> Stoppable<'_, R> {
        Stoppable { reader, stop: self }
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
