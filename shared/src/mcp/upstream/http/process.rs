//! The process behind a URL, which all of that server's connections share.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use http::{HeaderMap, Method};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{HttpError, Target};
use crate::Tail;
use crate::mcp::Launch;
use crate::mcp::upstream::stdio::{GRACE, describe_exit, masked_stderr};
use crate::mcp::upstream::{Ending, Launcher, ServerProcess};
use crate::task;

const PROBE_INTERVAL: Duration = Duration::from_millis(25);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// Starts the process when it is not running. Dropping this stops it.
pub struct Listener {
    launch: Launch,
    launcher: Arc<dyn Launcher>,
    startup_timeout: Duration,
    running: Mutex<Option<(Process, DropGuard)>>,
}

#[derive(Clone)]
pub struct Process(Shared<BoxFuture<'static, Ending>>);

impl Process {
    pub async fn ended(&self) -> Ending {
        self.0.clone().await
    }

    /// Its exit, if it comes soon enough to explain a broken connection.
    pub async fn just_ended(&self) -> Option<Ending> {
        timeout(2 * GRACE, self.ended()).await.ok()
    }
}

impl Listener {
    pub fn new(launch: Launch, launcher: Arc<dyn Launcher>, startup_timeout: Duration) -> Self {
        Self { launch, launcher, startup_timeout, running: Mutex::default() }
    }

    /// The process, once it answers. A server opens one connection at a time, so calls do not overlap.
    pub async fn listening_at(&self, target: &Target) -> Result<Process, Ending> {
        let running = self.running.lock().as_ref().map(|(process, _)| process.clone());
        if let Some(process) = running
            && process.ended().now_or_never().is_none()
            && answers(target).await?
        {
            return Ok(process);
        }
        self.stop().await;
        wait_until_free(target).await?;
        let process = self.start()?;
        let listening = async {
            while !answers(target).await? {
                sleep(PROBE_INTERVAL).await;
            }
            Ok(())
        };
        tokio::select! {
            ending = process.ended() => Err(ending),
            listening = timeout(self.startup_timeout, listening) => match listening {
                Ok(listening) => listening.map(|()| process),
                Err(_) => {
                    let cause = format!(
                        "it did not listen at {} within {:?}; check the port in its `url`, or raise its `startup_timeout`",
                        target.origin(),
                        self.startup_timeout,
                    );
                    self.stop().await;
                    Err(Ending { stderr: process.ended().await.stderr, ..Ending::because(cause) })
                }
            },
        }
    }

    fn start(&self) -> Result<Process, Ending> {
        let stop = CancellationToken::new();
        let started = self.launcher.launch(&self.launch)?;
        let watching = task::spawn(watch(started, self.launch.clone(), stop.clone()));
        let process = Process(watching.map(Result::unwrap_or_default).boxed().shared());
        *self.running.lock() = Some((process.clone(), stop.drop_guard()));
        Ok(process)
    }

    pub async fn stop(&self) {
        let stopping = self.running.lock().take().map(|(process, _stop)| process);
        if let Some(process) = stopping {
            process.ended().await;
        }
    }
}

/// Probes with a request, since a forwarded port accepts connections before the server listens.
async fn answers(target: &Target) -> Result<bool, Ending> {
    let probe = target.send(Method::OPTIONS, HeaderMap::new(), Bytes::new());
    match timeout(PROBE_TIMEOUT, probe).await {
        Ok(Err(HttpError::Unusable(ending))) => Err(ending),
        Ok(Err(HttpError::Unreachable(_) | HttpError::Broken(_))) => Ok(false),
        _ => Ok(true),
    }
}

/// Another listener on the port must not be mistaken for the server. It may be the previous run, still exiting.
async fn wait_until_free(target: &Target) -> Result<(), Ending> {
    let deadline = Instant::now() + 2 * GRACE;
    while answers(target).await? {
        if Instant::now() > deadline {
            return Err(Ending::because(format!(
                "something else already listens at {}; give it another port, or remove its `command` to dial that",
                target.origin()
            )));
        }
        sleep(4 * PROBE_INTERVAL).await;
    }
    Ok(())
}

async fn watch(process: ServerProcess, launch: Launch, stop: CancellationToken) -> Ending {
    // Keep its input open, since some servers exit at end of input.
    let ServerProcess { stdin, stdout, stderr, mut control } = process;
    let _stdout = Tail::follow(stdout);
    let stderr = Tail::follow(stderr);
    let exit = stop.run_until_cancelled(control.wait()).await;
    drop(stdin);
    if exit.is_none() {
        control.terminate().await;
        timeout(GRACE, control.wait()).await.ok();
    }
    drop(control);
    let cause = format!("it {}", exit.map_or_else(|| "was stopped".into(), describe_exit));
    Ending { stderr: masked_stderr(stderr, &launch).await, intended: exit.is_none(), ..Ending::because(cause) }
}
