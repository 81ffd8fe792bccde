//! One watched limit on files: `disk`, or `temporary`.

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use napbox_base::{Space, size_text};
use napbox_sandbox::backend::Limit;
use napbox_shared::task::spawn_blocking;
use napbox_shared::tree::disk_usage;
use parking_lot::Mutex;
use tokio::sync::MutexGuard;

use crate::Meter;
use crate::gauge::Gauge;

/// A file system adds blocks of its own to files that nobody writes any more.
const NO_GROWTH: u64 = 64 << 10;

pub enum Files {
    /// The workdir and the home, wherever they are.
    Workspace(Weak<Meter>),
    TemporaryFolder(PathBuf),
    /// File systems that hold nothing else.
    TemporaryMounts(Vec<PathBuf>),
}

pub struct Storage {
    files: Files,
    limit: Limit,
    gauge: Arc<Gauge>,
    /// The bytes from which growth counts. It is locked during each check.
    baseline: tokio::sync::Mutex<Option<u64>>,
    /// Says by how much it is over the limit.
    excess: Mutex<Option<String>>,
}

impl Storage {
    /// `gauge` may remember an earlier sandbox.
    pub fn new(files: Files, limit: Limit, gauge: Arc<Gauge>) -> Self {
        let storage = Self { files, limit, baseline: gauge.last().into(), gauge, excess: Mutex::default() };
        storage.gauge.last().inspect(|bytes| _ = storage.judge(*bytes));
        storage
    }

    pub fn excess(&self) -> Option<String> {
        self.excess.lock().clone()
    }

    pub fn is_due(&self) -> bool {
        self.gauge.is_due(self.limit)
    }

    pub fn may_exceed(&self) -> bool {
        self.excess.lock().is_some() || self.gauge.may_exceed(self.limit, 0) == Some(true)
    }

    /// Measures, and gives the excess if the files are over the limit and have grown. The next check waits for the guard.
    pub async fn check(&self) -> Option<(String, MutexGuard<'_, Option<u64>>)> {
        let mut baseline = self.baseline.lock().await;
        let bytes = self.gauge.measure(self.measure()).await?;
        let (excess, before) = (self.judge(bytes), baseline.unwrap_or(bytes));
        let has_grown = bytes.saturating_sub(before) > NO_GROWTH;
        *baseline = Some(if excess.is_none() || has_grown { bytes } else { before.min(bytes) });
        Some((excess.filter(|_| has_grown)?, baseline))
    }

    fn judge(&self, bytes: u64) -> Option<String> {
        let (subject, name) = match self.files {
            Files::Workspace(_) => ("the workdir and the home", "disk"),
            Files::TemporaryFolder(_) | Files::TemporaryMounts(_) => ("the temporary files", "temporary"),
        };
        let excess = self.gauge.passed_ceiling(self.limit, bytes).map(|ceiling| {
            format!("{subject} take {}, over the `{name}` limit of {}", size_text(bytes), size_text(ceiling))
        });
        self.excess.lock().clone_from(&excess);
        excess
    }

    async fn measure(&self) -> Option<u64> {
        match &self.files {
            Files::Workspace(meter) => meter.upgrade()?.read_bytes().await,
            Files::TemporaryFolder(folder) => {
                let folder = folder.clone();
                spawn_blocking(move || disk_usage(&[&folder])).await.ok()
            }
            Files::TemporaryMounts(mounts) => mounts.iter().map(|mount| Some(Space::at(mount)?.used)).sum(),
        }
    }
}
