//! Listens for the signals that ask this process to stop.

use std::io;
use std::mem::MaybeUninit;

use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::task;

/// The signals that are passed on, with their usual numbers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Signal {
    Hangup = 1,
    Interrupt = 2,
    Terminate = 15,
}

/// Installs the handlers at once, except for signals that were ignored at start-up, as under `nohup`.
pub fn listen_for_signals() -> io::Result<mpsc::UnboundedReceiver<Signal>> {
    let (sender, signals) = mpsc::unbounded_channel();
    for kind in [Signal::Hangup, Signal::Interrupt, Signal::Terminate] {
        if is_ignored(kind) {
            continue;
        }
        let mut arrivals = signal(SignalKind::from_raw(kind as i32))?;
        let sender = sender.clone();
        task::spawn(async move { while arrivals.recv().await.is_some() && sender.send(kind).is_ok() {} });
    }
    Ok(signals)
}

#[allow(unsafe_code)]
fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action this only fills in the old one, and zeroes are a valid `sigaction` anyway.
    unsafe {
        libc::sigaction(signal as i32, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}
