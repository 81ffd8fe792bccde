//! Has an export share its owner's cores, and end with its caller.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use napbox_base::cores::{Place, Turn};
use tokio_util::sync::CancellationToken;

const TURN: Duration = Duration::from_millis(20);

pub struct Pace {
    pub place: Place,
    pub abandoned: CancellationToken,
}

pub struct Paced<W> {
    pub output: W,
    pace: Pace,
    turn: Option<(Turn, Instant)>,
}

impl Pace {
    pub fn of<W>(self, output: W) -> Paced<W> {
        Paced { output, pace: self, turn: None }
    }
}

impl<W: Write> Write for Paced<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.pace.abandoned.is_cancelled() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        self.turn.take_if(|(_, since)| since.elapsed() > TURN);
        self.turn.get_or_insert_with(|| (self.pace.place.turn(), Instant::now()));
        self.output.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
