//! `napbox-gateway occupy`: one gateway at a time in a sandbox that outlives them, and nothing left behind by any.
//!
//! A vendor's pause freezes processes, so those of a gateway that was cut off or killed would be there at the next wake.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, getpid, kill_process, set_child_subreaper, set_parent_process_death_signal};
use tokio::signal::unix::{SignalKind, signal};

use crate::process;

const EVICTION_TIMEOUT: Duration = Duration::from_secs(10);
const LOCK_RETRY: Duration = Duration::from_millis(20);

/// Runs this program with `arguments`, after terminating any other holder of `lock`.
pub async fn occupy(lock: &Path, arguments: &[OsString]) -> Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    let _lock = evict(lock).await.with_context(|| format!("cannot lock {}", lock.display()))?;
    set_child_subreaper(Some(getpid()))?;
    let mut gateway = tokio::process::Command::new(std::env::current_exe()?).args(arguments).spawn()?;
    let status = tokio::select! {
        status = gateway.wait() => status.ok(),
        _ = terminate.recv() => None,
    };
    process::kill_descendants();
    Ok(u8::try_from(status.map_or(0, process::exit_code)).unwrap_or(u8::MAX).into())
}

/// For the gateway that [`occupy`] runs, which could not be found again if `occupy` were killed.
pub fn end_with_parent() -> Result<()> {
    Ok(set_parent_process_death_signal(Some(Signal::TERM))?)
}

/// The pid in the file is trusted only while the file is locked, since pids are reused when a sandbox restarts.
async fn evict(path: &Path) -> Result<File> {
    let file = File::options().create(true).truncate(false).write(true).open(path)?;
    let began = Instant::now();
    while file.try_lock().is_err() {
        ensure!(began.elapsed() < EVICTION_TIMEOUT, "an earlier gateway does not end");
        if let Some(holder) = std::fs::read_to_string(path)?.trim().parse().ok().and_then(Pid::from_raw) {
            kill_process(holder, Signal::TERM).ok();
            kill_process(holder, Signal::CONT).ok();
        }
        tokio::time::sleep(LOCK_RETRY).await;
    }
    file.write_all_at(format!("{:<10}", std::process::id()).as_bytes(), 0)?;
    Ok(file)
}
