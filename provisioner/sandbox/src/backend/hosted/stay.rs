//! One stay in a hosted sandbox, from the wake to the pause.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use napbox_shared::link::resumable::Session;
use napbox_shared::names::random_token;
use napbox_shared::protocol::Settings;
use parking_lot::Mutex;
use tokio::io::DuplexStream;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::bootstrap::Facts;
use super::departure::{Duty, depart, take_turn};
use super::presence;
use super::retry::{Backoff, CONFLICT, NOT_FOUND, has_status, may_pass};
use super::socket::Dialler;
use super::vendor::{Daemon, Vendor};
use crate::backend::cleanup::Cleanup;
use crate::backend::gateways::Gateways;
use crate::backend::{Instance, RENEWALS_PER_TERM, RemoteFiles, Spec, Started};

/// For the daemon of a running sandbox to answer, and for a started gateway.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// For the gateway to end. One that is frozen first is ended at the next wake.
const PARTING_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILED_RENEWAL: Duration = Duration::from_secs(5);

pub struct Stay {
    /// Gives how the link ended.
    link: Shared<BoxFuture<'static, String>>,
    stopping: CancellationToken,
    departure: Cleanup,
}

impl Stay {
    pub async fn begin(vendor: Arc<dyn Vendor>, spec: &Spec) -> Result<Started> {
        let duty = Arc::new(Mutex::default());
        let turn = take_turn(&spec.identity.key).await;
        let departure = Cleanup::new(depart(vendor.clone(), duty.clone(), turn));
        let stopping = CancellationToken::new();
        match arrive(vendor, spec, &duty, &stopping).await {
            Ok(Arrival { id, link, stream, settings, files }) => Ok(Started {
                sandbox_id: id,
                stream: Box::new(stream),
                settings,
                instance: Box::new(Self { link: link.shared(), stopping, departure }),
                remote: Some(files),
                lease: Some(spec.options.container.lease),
            }),
            Err(error) => {
                departure.run().await;
                Err(error)
            }
        }
    }
}

#[async_trait]
impl Instance for Stay {
    async fn ended(&mut self) {
        self.link.clone().await;
    }

    async fn stop(self: Box<Self>) -> String {
        self.stopping.cancel();
        let last_words = timeout(PARTING_TIMEOUT, self.link).await;
        self.departure.run().await;
        last_words.unwrap_or_else(|_| "its gateway fell silent".into())
    }
}

/// A gateway that has answered.
struct Arrival {
    id: String,
    link: BoxFuture<'static, String>,
    stream: DuplexStream,
    settings: Settings,
    files: RemoteFiles,
}

async fn arrive(
    vendor: Arc<dyn Vendor>,
    spec: &Spec,
    duty: &Mutex<Duty>,
    stopping: &CancellationToken,
) -> Result<Arrival> {
    let gateways = Gateways::of(spec)?;
    let lease = spec.options.container.lease;
    // Ahead of the start's own limit, whose message cannot say what was being waited for.
    let deadline = Instant::now() + spec.options.timeout.mul_f32(0.9);
    let soon = || deadline.min(Instant::now() + LONGEST_SILENCE.min(spec.options.timeout / 2));

    let stage = spec.activity.begin(format!("Waiting for {}", vendor.terms().kind.name()));
    let found = presence::find(&*vendor).await?;
    let (id, may_have_twin) = match &found {
        Some(id) => (id.clone(), false),
        None => {
            *duty.lock() = Duty::Delete(None);
            let created = presence::create(&*vendor).await;
            if created.as_ref().is_err_and(|error| !presence::may_have_created(error)) {
                *duty.lock() = Duty::Nothing;
            }
            created?
        }
    };
    let has_files = found.is_some() && spec.identity.storage.is_some();
    *duty.lock() = if has_files { Duty::Suspend(id.clone()) } else { Duty::Delete(Some(id.clone())) };
    presence::wake(&*vendor, &id, deadline).await?;
    let renewing = AbortOnDropHandle::new(tokio::spawn(keep_renewing(vendor.clone(), id.clone())));
    if found.is_some() {
        vendor.set_network(&id).await.with_context(|| format!("cannot set the network of the sandbox {id}"))?;
    }
    let (daemon, facts) = reach(&*vendor, &id, &gateways, soon()).await?;
    drop(stage);

    facts.install(&*daemon, spec, &gateways).await?;
    let secret = random_token();
    let settings = facts.settings(spec)?;
    facts.launch(&*daemon, vendor.terms().port(), lease, &secret).await?;
    let files =
        RemoteFiles { storage: presence::storage(&*vendor, &id, &facts.marker), workdir: facts.workdir.clone() };
    let (session, stream) = Session::new(lease);
    let dialler = Dialler { vendor: vendor.clone(), id: id.clone(), facts, secret: secret.into(), session };
    let connection = dialler.connect(soon()).await?;
    let carrying = AbortOnDropHandle::new(tokio::spawn(dialler.carry(connection, stopping.clone())));
    if may_have_twin && let Err(error) = presence::delete_all_but(&*vendor, Some(&id)).await {
        tracing::warn!("cannot look for a second sandbox that a failed request may have made: {error:#}");
    }
    *duty.lock() = Duty::Suspend(id.clone());

    let link = async { futures::future::select(carrying, renewing).await.factor_first().0.unwrap_or_default() };
    Ok(Arrival { id, link: link.boxed(), stream, settings, files })
}

/// A proxy answers alike for a daemon that is not up yet and a sandbox that is paused or gone, so the vendor is asked.
async fn reach(
    vendor: &dyn Vendor,
    id: &str,
    gateways: &Gateways,
    deadline: Instant,
) -> Result<(Box<dyn Daemon>, Facts)> {
    let mut backoff = Backoff::for_polling();
    loop {
        let daemon = vendor.daemon(id).await?;
        match Facts::prepare(&*daemon, vendor.terms(), gateways).await {
            Err(error) if (may_pass(&error) || has_status(&error, CONFLICT)) && Instant::now() < deadline => {}
            outcome => return Ok((daemon, outcome.with_context(|| format!("cannot use the sandbox {id}"))?)),
        }
        backoff.pause().await;
        presence::wake(vendor, id, deadline).await?;
    }
}

/// Returns only if the sandbox is gone.
async fn keep_renewing(vendor: Arc<dyn Vendor>, id: String) -> String {
    let period = vendor.terms().own.lifetime / RENEWALS_PER_TERM;
    loop {
        match vendor.renew(&id).await {
            Ok(()) => sleep(period).await,
            Err(error) if has_status(&error, NOT_FOUND) => {
                return format!("the sandbox {id} has expired or was deleted at {}", vendor.terms().kind.name());
            }
            Err(error) => {
                tracing::warn!("cannot renew the lifetime of the sandbox {id}: {error:#}");
                sleep(period.min(PAUSE_AFTER_FAILED_RENEWAL)).await;
            }
        }
    }
}
