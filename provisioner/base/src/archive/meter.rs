//! Limits how much the zip and tar libraries read, since they keep metadata of any size in memory.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};

#[derive(Default)]
pub struct Meter {
    /// How many more bytes may be read.
    pub allowance: Cell<u64>,
    pub was_exceeded: Cell<bool>,
    pub reached_end: Cell<bool>,
}

pub struct Metered<'a, R>(pub R, pub &'a Meter);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(input, meter) = self;
        let allowance = meter.allowance.get();
        if allowance == 0 {
            meter.was_exceeded.set(true);
            return Err(io::Error::other("its metadata is too large"));
        }
        let count = input.take(allowance).read(buffer)?;
        meter.allowance.set(allowance - count as u64);
        meter.reached_end.set(count == 0 && !buffer.is_empty());
        Ok(count)
    }
}

impl<R: Seek> Seek for Metered<'_, R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.0.seek(position)
    }

    fn stream_position(&mut self) -> io::Result<u64> {
        self.0.stream_position()
    }
}
