//! A running hosted sandbox, from its wake to its pause.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use napbox_sandbox::backend::{Gateways, Instance, RENEWALS_PER_TERM, RemoteFiles, Spec, Started, obstacle};
use napbox_shared::link::resumable::Session;
use napbox_shared::protocol::Settings;
use napbox_shared::random_token;
use napbox_shared::task;
use parking_lot::Mutex;
use tokio::io::DuplexStream;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::bootstrap::Facts;
use super::lifecycle;
use super::retry::{Backoff, CONFLICT, NOT_FOUND, has_status, is_transient};
use super::socket::Dialer;
use super::teardown::{Teardown, lock_key, tear_down};
use super::vendor::{Daemon, Vendor};
use crate::cleanup::Cleanup;

/// For the daemon of a running sandbox to answer, and for a started gateway.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);
/// For the gateway to exit. One that is paused before then is killed at the next wake.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
/// A gateway that has just been started gets this many attempts before the vendor is asked what is wrong.
const UNCHECKED_DIALS: u32 = 3;
const PAUSE_AFTER_FAILED_RENEWAL: Duration = Duration::from_secs(5);

pub struct HostedSandbox {
    /// Resolves to the reason why the link ended.
    link: Shared<BoxFuture<'static, String>>,
    stopping: CancellationToken,
    teardown: Cleanup,
}

impl HostedSandbox {
    pub async fn begin(vendor: Arc<dyn Vendor>, spec: &Spec) -> Result<Started> {
        let action = Arc::new(Mutex::default());
        let lock = lock_key(&spec.identity.key).await;
        let teardown = Cleanup::new(tear_down(vendor.clone(), action.clone(), lock));
        let stopping = CancellationToken::new();
        match connect(vendor, spec, &action, &stopping).await {
            Ok(Connected { id, link, stream, settings, files }) => Ok(Started {
                sandbox_id: id,
                stream: Box::new(stream),
                settings,
                instance: Box::new(Self { link: link.shared(), stopping, teardown }),
                remote: Some(files),
                lease: Some(spec.options.container.lease),
            }),
            Err(error) => {
                // The start's time may run out during the teardown.
                obstacle::note(format!("{error:#}"));
                teardown.run().await;
                Err(error)
            }
        }
    }
}

#[async_trait]
impl Instance for HostedSandbox {
    async fn ended(&mut self) {
        self.link.clone().await;
    }

    async fn stop(self: Box<Self>) -> String {
        self.stopping.cancel();
        let exit_reason = timeout(EXIT_TIMEOUT, self.link).await;
        self.teardown.run().await;
        exit_reason.unwrap_or_else(|_| "its gateway fell silent".into())
    }
}

struct Connected {
    id: String,
    link: BoxFuture<'static, String>,
    stream: DuplexStream,
    settings: Settings,
    files: RemoteFiles,
}

async fn connect(
    vendor: Arc<dyn Vendor>,
    spec: &Spec,
    action: &Mutex<Teardown>,
    stopping: &CancellationToken,
) -> Result<Connected> {
    let gateways = Gateways::of(spec)?;
    let lease = spec.options.container.lease;
    // Earlier than the start's own timeout, to leave time for the teardown.
    let deadline = Instant::now() + spec.options.timeout.mul_f32(0.9);
    let soon = || deadline.min(Instant::now() + RESPONSE_TIMEOUT.min(spec.options.timeout / 2));

    let stage = spec.activity.begin(format!("Waiting for {}", vendor.params().kind.name()));
    let found = lifecycle::find(&*vendor).await?;
    let (id, may_have_duplicate) = match &found {
        Some(id) => (id.clone(), false),
        None => {
            *action.lock() = Teardown::Delete(None);
            let created = lifecycle::create(&*vendor).await;
            if created.as_ref().is_err_and(|error| !lifecycle::may_have_created(error)) {
                *action.lock() = Teardown::Nothing;
            }
            created?
        }
    };
    let has_files = found.is_some() && spec.identity.storage.is_some();
    *action.lock() = if has_files { Teardown::Suspend(id.clone()) } else { Teardown::Delete(Some(id.clone())) };
    lifecycle::wake(&*vendor, &id, deadline).await?;
    let renewing = AbortOnDropHandle::new(task::spawn(keep_renewing(vendor.clone(), id.clone())));
    let network_failure = || format!("cannot set the network of the sandbox {id}");
    if found.is_some() {
        vendor.set_network(&id).await.with_context(network_failure)?;
    }
    if lifecycle::stored_id(&spec.identity).as_ref() != Some(&id) {
        vendor.confirm_network(&id).await.with_context(network_failure)?;
    }
    let (daemon, facts) = reach_daemon(&*vendor, &id, &gateways, soon()).await?;
    drop(stage);
    obstacle::clear();

    facts.install(&*daemon, spec, &gateways).await?;
    let secret = random_token();
    let settings = facts.settings(spec)?;
    facts.launch(&*daemon, vendor.params().port(), lease, &secret).await?;
    let files = RemoteFiles {
        storage: lifecycle::storage(&*vendor, &id, &facts.marker, &facts.wake),
        are_older: facts.are_files_older,
        workdir: facts.workdir.clone(),
        prepared_dir: facts.prepared_dir(),
    };
    let (session, stream) = Session::new(lease);
    let dialer = Dialer { vendor: vendor.clone(), id: id.clone(), facts, secret: secret.into(), session };
    let connection = dialer.connect(soon(), UNCHECKED_DIALS).await?;
    let carrying = AbortOnDropHandle::new(task::spawn(dialer.carry(connection, stopping.clone())));
    if may_have_duplicate && let Err(error) = lifecycle::delete_new(&*vendor, Some(&id)).await {
        tracing::warn!("cannot look for a second sandbox that a failed request may have made: {error:#}");
    }
    *action.lock() = Teardown::Suspend(id.clone());

    let link = async { futures::future::select(carrying, renewing).await.factor_first().0.unwrap_or_default() };
    Ok(Connected { id, link: link.boxed(), stream, settings, files })
}

/// A proxy answers alike for a daemon that is not up yet and a sandbox that is paused or gone, so the vendor is asked.
async fn reach_daemon(
    vendor: &dyn Vendor,
    id: &str,
    gateways: &Gateways,
    deadline: Instant,
) -> Result<(Box<dyn Daemon>, Facts)> {
    let mut backoff = Backoff::for_polling();
    loop {
        let daemon = vendor.daemon(id).await?;
        match Facts::prepare(&*daemon, vendor.params(), gateways).await {
            Err(error) if (is_transient(&error) || has_status(&error, CONFLICT)) && Instant::now() < deadline => {
                obstacle::note(format!("{error:#}"))
            }
            outcome => return Ok((daemon, outcome.with_context(|| format!("cannot use the sandbox {id}"))?)),
        }
        backoff.pause().await;
        lifecycle::wake(vendor, id, deadline).await?;
    }
}

/// Returns only if the sandbox no longer runs.
async fn keep_renewing(vendor: Arc<dyn Vendor>, id: String) -> String {
    let period = vendor.params().common.lifetime / RENEWALS_PER_TERM;
    loop {
        match vendor.renew(&id).await {
            Ok(()) => sleep(period).await,
            Err(error) => {
                // The status does not tell: E2B gives 404 for a paused sandbox, and Daytona 409 for a deleted one.
                if (has_status(&error, NOT_FOUND) || has_status(&error, CONFLICT))
                    && let Some(reason) = lifecycle::why_ended(&*vendor, &id).await
                {
                    return reason;
                }
                tracing::warn!("cannot renew the lifetime of the sandbox {id}: {error:#}");
                sleep(period.min(PAUSE_AFTER_FAILED_RENEWAL)).await;
            }
        }
    }
}
