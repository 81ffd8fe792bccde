//! Records what a workspace stores after its files have changed without a sandbox, whose meter would do that.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use napbox_base::{WorkspaceFolders, block_on, now_ms};
use napbox_shared::task;
use napbox_shared::tree::disk_usage;
use napbox_store::UsageSpan;

use super::Lifecycle;
use crate::WakePolicy;

/// So that many uploads share one walk.
const DELAY: Duration = Duration::from_secs(5);

impl Lifecycle {
    pub(crate) fn note_unmeasured_files(self: &Arc<Self>) {
        if self.meter.lock().strong_count() == 0 && !self.has_unmeasured_files.swap(true, Ordering::Relaxed) {
            let (this, workspace) = (self.clone(), self.site.keep_alive());
            task::spawn(async move {
                let _workspace = workspace;
                tokio::time::sleep(DELAY).await;
                this.measure_files_if_due().await;
            });
        }
    }

    pub(crate) async fn measure_files_if_due(self: &Arc<Self>) {
        let _turn = self.measuring_files.lock().await;
        if !self.has_unmeasured_files.swap(false, Ordering::Relaxed) {
            return;
        }
        // A destroy waits for this, and so has the last word.
        let Ok(_operation) = self.operation(WakePolicy::Never).await else { return };
        if self.checkpoints.is_elsewhere().await {
            return;
        }
        let site = self.site.clone();
        let measuring = self.site.blocking(move || {
            let WorkspaceFolders { workdir, home, root } = site.folders();
            let bytes = disk_usage(&[&workdir, &home]).try_into().ok();
            let span =
                UsageSpan { began_ms: now_ms() - 1, ended_ms: now_ms(), wakes: 0, awake_ms: 0, cpu_ms: 0, bytes };
            if root.exists() { block_on(site.host.store.record_usage(site.id().to_string(), span)) } else { Ok(()) }
        });
        if let Err(error) = measuring.await {
            tracing::warn!("cannot record the usage of `{}`: {error:#}", self.site.id());
        }
    }
}
