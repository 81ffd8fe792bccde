//! Whether the store and the backend can serve. Anyone may ask, so all who ask at about one time share one probe.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use napbox_shared::task;
use napbox_store::Store;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::LiveConfig;
use crate::unassigned::Unassigned;

const FRESH_FOR: Duration = Duration::from_secs(1);
/// How long a caller waits for the probe, and the probe for the backend.
const PATIENCE: Duration = Duration::from_secs(4);

// These go to callers without a token, so the causes, with their paths and addresses, go to the log.
const NO_STORE: &str = "the store cannot keep changes; see the log, or run `napbox doctor`";
const NO_BACKEND: &str = "the backend cannot start sandboxes; see the log, or run `napbox doctor`";
const NO_ANSWER: &str = "the store or the backend does not answer; run `napbox doctor`";

type Verdict = Result<(), &'static str>;
type Probe = Shared<BoxFuture<'static, (Instant, Verdict)>>;

pub struct Readiness {
    config: Arc<LiveConfig>,
    store: Store,
    newest: Mutex<Option<Probe>>,
}

impl Readiness {
    pub fn new(config: Arc<LiveConfig>, store: Store) -> Arc<Self> {
        Arc::new(Self { config, store, newest: Mutex::default() })
    }

    /// This starts no sandbox and creates nothing.
    pub async fn check(self: &Arc<Self>) -> Verdict {
        timeout(PATIENCE, self.current_probe()).await.map_or(Err(NO_ANSWER), |(_, verdict)| verdict)
    }

    fn current_probe(self: &Arc<Self>) -> Probe {
        let mut newest = self.newest.lock();
        let last = newest.as_ref().and_then(Shared::peek).copied();
        if last.is_some_and(|(ended, _)| ended.elapsed() > FRESH_FOR) {
            *newest = None;
        }
        let start = || {
            let probe = self.clone().probe(last.map(|(_, verdict)| verdict)).boxed().shared();
            // It ends even if every caller leaves.
            task::spawn(probe.clone());
            probe
        };
        newest.get_or_insert_with(start).clone()
    }

    async fn probe(self: Arc<Self>, before: Option<Verdict>) -> (Instant, Verdict) {
        let config = self.config.refresh().await;
        let backend = async {
            let spec = Unassigned::spec_of_any(&config);
            timeout(PATIENCE, Unassigned::choose_backend(&config)?.ping(&spec)).await?
        };
        let (store, backend) = tokio::join!(self.store.check_writable(), backend);
        let outcome = store.map_err(|cause| (NO_STORE, cause)).and(backend.map_err(|cause| (NO_BACKEND, cause)));
        let verdict = outcome.map_err(|(fault, cause)| {
            if before != Some(Err(fault)) {
                tracing::warn!("not ready: {cause:#}");
            }
            fault
        });
        (Instant::now(), verdict)
    }
}
