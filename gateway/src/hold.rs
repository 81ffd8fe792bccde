//! `napbox-gateway hold`: a container's first process, for engines that log the first process's streams.
//!
//! The gateway is started beside it and connects. When that connection closes, even by SIGKILL, the container ends.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{SignalKind, signal};

const NAME: &str = "napbox-hold";
/// The engine may start the gateway before the first process has got as far as listening.
const LISTENING_TIMEOUT: Duration = Duration::from_secs(5);

/// Also exits if no gateway has connected within `timeout`.
pub async fn hold(timeout: Duration) -> Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(NAME)?)?;
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let held = async {
        let accepted = tokio::time::timeout(timeout, listener.accept()).await;
        let (mut gateway, _) = accepted.context("napbox did not connect")??;
        gateway.read_u8().await.ok();
        Ok(ExitCode::SUCCESS)
    };
    tokio::select! {
        outcome = held => outcome,
        _ = terminate.recv() => Ok(ExitCode::SUCCESS),
    }
}

/// Keeps the container alive until the result is dropped.
pub fn connect() -> Result<UnixStream> {
    let address = SocketAddr::from_abstract_name(NAME)?;
    let began = Instant::now();
    loop {
        match UnixStream::connect_addr(&address) {
            Err(_) if began.elapsed() < LISTENING_TIMEOUT => std::thread::sleep(Duration::from_millis(5)),
            outcome => return outcome.context("the container's first process is not `napbox-gateway hold`"),
        }
    }
}
