//! A workspace's limits on memory, processes and files: which it has, and enforcing those that the kernel does not.

mod storage;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use napbox_base::{Error, ErrorKind};
use napbox_sandbox::backend::{self, Backend, Spec};

use crate::Site;
use crate::gauge::Gauge;
pub use watch::Watch;

impl Site {
    pub(crate) fn gauge(&self) -> Arc<Gauge> {
        self.host.gauges.of(self.id(), &self.config().state_dir)
    }

    /// Puts the workspace's own limits in place of the configured ones. Fails if `backend` cannot honour them.
    pub(crate) async fn apply_own_limits(&self, backend: &dyn Backend, spec: &mut Spec) -> Result<()> {
        apply(&self.store().settings().await?.limits, backend, spec)
    }

    /// Refuses limits that would keep the workspace from waking.
    pub(crate) async fn refuse_limits(&self, limits: &BTreeMap<String, u64>) -> Result<(), Error> {
        if limits.is_empty() {
            return Ok(());
        }
        let Ok(placement) = self.placement().await else { return Ok(()) };
        apply(limits, placement.backend, &mut self.spec()).map_err(|error| ErrorKind::Invalid.error(error))
    }
}

fn apply(limits: &BTreeMap<String, u64>, backend: &dyn Backend, spec: &mut Spec) -> Result<()> {
    limits.iter().for_each(|(name, most)| spec.options.container.set_limit(name, *most));
    if limits.is_empty() { Ok(()) } else { backend::refuse_special_settings(backend, spec) }
}
