//! Shows a person at a terminal what a slow command is waiting for.

use std::convert::Infallible;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use napbox_base::{Activity, Doing, one_line};
use parking_lot::Mutex;
use tokio::io::AsyncRead;
use tokio::time::sleep;
use tokio_util::io::InspectReader;

/// Work that finishes sooner shows no bar.
const DELAY: Duration = Duration::from_millis(400);
const FRAME: Duration = Duration::from_millis(100);
const WITH_A_BAR: &str = "{spinner} {wide_msg} [{bar:20}] {percent:>3}% {elapsed:>3}";
const WITHOUT_A_BAR: &str = "{spinner} {wide_msg} {elapsed:>3}";

static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Runs `work` and shows the current step, or else `usual`. The line is cleared on return.
pub async fn during<T>(activity: &Activity, usual: &str, work: impl Future<Output = T>) -> T {
    tokio::select! {
        biased;
        outcome = work => outcome,
        Ok(never) = draw(activity, usual), if io::stderr().is_terminal() => match never {},
    }
}

/// Has `work` read `input`, and shows how much of its `size` has been read.
pub async fn while_reading<T>(
    verb: &str,
    input: impl AsyncRead + Unpin,
    size: Option<u64>,
    work: impl AsyncFnOnce(&mut (dyn AsyncRead + Unpin)) -> T,
) -> T {
    let activity = Activity::default();
    let reading = activity.begin(verb.into());
    let mut done = 0;
    let mut input = InspectReader::new(input, |bytes| {
        done += bytes.len() as u64;
        let text = format!("{verb}: {} MB", done / 1_000_000);
        match size {
            Some(size) => reading.set_progress(text, done as f64 / size as f64),
            None => reading.set_text(text),
        }
    });
    during(&activity, verb, work(&mut input)).await
}

async fn draw(activity: &Activity, usual: &str) -> anyhow::Result<Infallible> {
    sleep(DELAY).await;
    let line = SHOWN.lock().insert(ProgressBar::new(100).with_elapsed(DELAY)).clone();
    scopeguard::defer! {
        SHOWN.lock().take();
        line.finish_and_clear();
    }
    loop {
        let Doing { text, share_done } = activity.now().unwrap_or(Doing { text: usual.into(), share_done: None });
        let template = if share_done.is_some() { WITH_A_BAR } else { WITHOUT_A_BAR };
        line.set_style(ProgressStyle::with_template(template)?.progress_chars("=> ").tick_chars("-\\|/ "));
        line.set_message(one_line(&text));
        line.update(|state| state.set_pos((share_done.unwrap_or(0.0) * 100.0) as u64));
        sleep(FRAME).await;
    }
}

/// The standard error, for whole lines that may come while a bar is shown.
pub struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let shown = SHOWN.lock().clone();
        let write = || io::stderr().write_all(line);
        shown.map_or_else(write, |bar| bar.suspend(write)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
