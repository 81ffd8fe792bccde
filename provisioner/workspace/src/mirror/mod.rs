//! Syncs a workspace's host folder with a remote sandbox.
//!
//! The host folder mirrors the skills, the context files and the offloads, so that the code that reads those works the
//! same for every workspace. Any other file that is staged there is moved to the sandbox.
//!
//! The store holds each path's digest on both sides at the last sync, which shows which side has changed. If both have,
//! the host wins: it only changes a file that it has just seen unmodified, or that it was told to replace.
//!
//! Each side keeps its digests by a change journal, so a sync looks into no skill that is unchanged.

mod copy;
mod digests;
mod scope;
mod stall;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use napbox_base::{Error, SKILLS_FOLDER, block_on, blocking, remove_if_present};
use napbox_sandbox::{Awake, Fetched};
use napbox_shared::journal::QUOTA_FOLDER;
use napbox_shared::link::Failure;
use napbox_shared::protocol::Request;
use napbox_shared::protocol::trees::{Digests, Old, TreeRequest};
use napbox_shared::task;
use napbox_shared::tree::{Digest, Limits};
use napbox_store::{Agreement, Version};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::Site;
use copy::{HostCopy, version_of};
pub use copy::{OUTGOING, has_unsent_batches, unstage};
use digests::{HostDigests, digest_of};
pub use scope::{LIMITS, Scope, reset_folders};

/// Limits the host's copy of one sandbox's skills and context files.
const MAX_MIRRORED_BYTES: u64 = 1 << 30;
const MAX_MIRRORED_PATHS: usize = 5000;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    /// Needs no round trip unless the host has changed something.
    ToSandbox,
    Both,
}

pub struct Mirror {
    pub awake: Arc<Awake>,
    /// The path inside the sandbox.
    pub workdir: String,
    site: Arc<Site>,
    copy: HostCopy,
    /// Made by the first sync, since that blocks.
    digests: Mutex<Option<HostDigests>>,
    turn: tokio::sync::Mutex<()>,
    /// Why the sandbox rejected a file in the last sync. The file stays pending and other work continues, so that a
    /// command can free disk space.
    refusal: Mutex<Option<String>>,
}

impl Mirror {
    pub fn new(site: Arc<Site>, awake: Arc<Awake>, workdir: String) -> Arc<Self> {
        let copy = HostCopy { folders: site.folders(), scope: Scope::new(&site.config()) };
        let (digests, turn, refusal) = Default::default();
        Arc::new(Self { awake, workdir, site, copy, digests, turn, refusal })
    }

    /// Once started, the sync finishes even if the caller is cancelled.
    pub async fn sync(self: &Arc<Self>, direction: Direction) -> Result<()> {
        let mirror = self.clone();
        let timeout = self.site.config().sandbox.timeout;
        let transfers = self.awake.transfers.clone();
        let syncing = async move {
            let _turn = mirror.turn.lock().await;
            mirror.refusal.lock().take();
            mirror.send_staged().await?;
            let on_host = mirror.digests_on_host().await?;
            let agreements = mirror.push(&on_host).await?;
            if direction == Direction::Both { mirror.pull(on_host, agreements).await } else { Ok(()) }
        };
        let outcome = task::spawn(async move { stall::unless_stalled(&transfers, timeout, syncing).await }).await?;
        let outcome = outcome.context("the sandbox did not answer within `timeout`").flatten();
        outcome.context("cannot exchange files with the sandbox")
    }

    /// Removes from the sandbox what a reset has removed from the host.
    pub async fn finish_reset(&self) -> Result<()> {
        for folder in reset_folders() {
            self.awake.remove_tree(self.in_sandbox(&folder)).await?;
        }
        self.site.store().record_remote_reset(false, reset_folders()).await
    }

    pub fn in_sandbox(&self, path: &str) -> String {
        format!("{}/{path}", self.workdir)
    }

    /// A message for the caller if the sandbox rejected a file in the last sync.
    pub fn refusal(&self) -> Option<String> {
        let cause = self.refusal.lock().clone()?;
        Some(format!(
            "the sandbox did not take an upload, an offload or a skill ({cause:.300}). It is kept, and sent again with each \
             call; make room for it, or delete the upload"
        ))
    }

    /// Deletes the workdir's `path` from the sandbox and from the unsent batches. Returns whether it existed.
    pub async fn delete(self: &Arc<Self>, path: PathBuf) -> Result<bool> {
        let _turn = self.turn.lock().await;
        let whole = self.in_sandbox(&path.to_string_lossy());
        let was_staged = self.blocking(move |copy| Ok(unstage(&copy.folders, &path))).await?;
        Ok(self.awake.remove_tree(whole).await? || was_staged)
    }

    async fn digests_on_host(self: &Arc<Self>) -> Result<BTreeMap<String, Digest>> {
        let mirror = self.clone();
        self.blocking(move |copy| {
            let start = || HostDigests::new(&copy.folders.workdir, &mirror.site.config().state_dir.join(QUOTA_FOLDER));
            mirror.digests.lock().get_or_insert_with(start).present(&copy.scope)
        })
        .await
    }

    async fn send_staged(self: &Arc<Self>) -> Result<()> {
        for batch in self.blocking(HostCopy::collect_staged).await? {
            for (area, path) in [("workdir", self.workdir.as_str()), ("home", "~")] {
                // A later batch waits, since it may have a newer version of the same file.
                if batch.join(area).exists() && !self.send(batch.join(area), path.into(), Old::Merged).await? {
                    return Ok(());
                }
            }
            self.blocking(move |_| remove_if_present(&batch)).await?;
        }
        Ok(())
    }

    /// Returns whether the sandbox accepted `source`.
    async fn send(&self, source: PathBuf, path: String, old: Old) -> Result<bool> {
        match self.awake.send_tree(source, path, old).await.map_err(anyhow::Error::downcast::<Failure>) {
            Ok(()) => Ok(true),
            Err(Ok(refusal)) => {
                *self.refusal.lock() = Some(refusal.message);
                Ok(false)
            }
            Err(Err(error)) => Err(error),
        }
    }

    async fn push(&self, on_host: &BTreeMap<String, Digest>) -> Result<BTreeMap<String, Agreement>> {
        let mut agreements = self.site.store().agreements().await?;
        // A context file that is no longer configured has just been sent as a staged file, and must not be deleted.
        let is_mirrored = |path: &String| self.copy.scope.goes_both_ways(path) || scope::is_offload(path);
        let paths: BTreeSet<String> = on_host.keys().chain(agreements.keys()).cloned().collect();
        for path in paths {
            let present = version_of(on_host.get(&path));
            let agreement = agreements.entry(path.clone()).or_default();
            if !is_mirrored(&path) {
                *agreement = Agreement::default();
            } else if agreement.intended.as_ref() == Some(&present) {
                *agreement = in_sync(present);
            } else if agreement.on_host == present {
                continue;
            } else if present == Version::Absent {
                self.awake.remove_tree(self.in_sandbox(&path)).await?;
                *agreement = Agreement::default();
            } else {
                // The sandbox may already have an offload at this path, written by another host.
                let is_first_offload =
                    agreement.in_sandbox == Version::Absent && !self.copy.scope.goes_both_ways(&path);
                let old = if is_first_offload { Old::Displaced } else { Old::Replaced };
                if !self.send(self.copy.folders.workdir.join(&path), self.in_sandbox(&path), old).await? {
                    continue;
                }
                *agreement = in_sync(present);
            }
            self.record(&path, agreement.clone()).await?;
        }
        Ok(agreements)
    }

    async fn pull(
        self: &Arc<Self>,
        mut on_host: BTreeMap<String, Digest>,
        agreements: BTreeMap<String, Agreement>,
    ) -> Result<()> {
        let scope = &self.copy.scope;
        let base = self.workdir.clone();
        let paths = scope.context_files.clone();
        let each_in = SKILLS_FOLDER.into();
        let request = TreeRequest::Digest { base, paths, each_in, limits: scope::LIMITS };
        let in_sandbox: Digests = self.awake.ask(&Request::Tree(request)).await?;
        on_host.retain(|path, _| scope.goes_both_ways(path));
        let paths: BTreeSet<&String> = agreements.keys().chain(in_sandbox.keys().take(MAX_MIRRORED_PATHS)).collect();
        let mut bytes: u64 = on_host.values().map(|digest| digest.bytes).sum();
        for path in paths.into_iter().filter(|path| scope.goes_both_ways(path)) {
            let agreement = agreements.get(path).cloned().unwrap_or_default();
            let own = on_host.remove(path);
            bytes -= own.as_ref().map_or(0, |digest| digest.bytes);
            let room = MAX_MIRRORED_BYTES.saturating_sub(bytes);
            let present = match in_sandbox.get(path) {
                None => Version::Absent,
                Some(Ok(digest)) if digest.bytes <= room && on_host.len() < MAX_MIRRORED_PATHS => {
                    version_of(Some(digest))
                }
                Some(Ok(_)) => Version::Failed("the host keeps no more of this sandbox's skills".into()),
                Some(Err(fault)) => Version::Failed(format!("{fault:.200}")),
            };
            let kept = if agreement.in_sandbox == present {
                own
            } else {
                let fetched = match &present {
                    Version::Digest(_) => self.fetch(path, room).await?.map(Some),
                    Version::Failed(fault) => Err(fault.clone()),
                    Version::Absent | Version::Due => Ok(None),
                };
                // Remove the host's copy rather than leave it stale, and retry only when the sandbox's changes.
                let unmirrored = fetched.as_ref().err().map(|fault| {
                    tracing::warn!("{path:?} of the workspace `{}` is not served: {fault:.200}", self.site.id());
                    present
                });
                self.install(path, agreement, fetched.ok().flatten(), unmirrored).await?
            };
            bytes += kept.as_ref().map_or(0, |digest| digest.bytes);
            on_host.extend(kept.map(|digest| (path.clone(), digest)));
        }
        Ok(())
    }

    /// The inner error means that the host rejected the tree, for example as too large.
    async fn fetch(&self, path: &str, room: u64) -> Result<Result<Fetched, String>> {
        let limits = Limits { bytes: room.min(scope::LIMITS.bytes), ..scope::LIMITS };
        match self.awake.fetch_tree(&self.in_sandbox(path), Vec::new(), limits, &self.site.config().state_dir).await {
            Err(error) if error.chain().any(|cause| cause.is::<Error>()) => Ok(Err(format!("{error:#}"))),
            fetched => fetched.map(Ok),
        }
    }

    /// Returns the digest of the host's new copy.
    async fn install(
        self: &Arc<Self>,
        path: &str,
        before: Agreement,
        new: Option<Fetched>,
        unmirrored: Option<Version>,
    ) -> Result<Option<Digest>> {
        let mirror = self.clone();
        let path = path.to_owned();
        self.blocking(move |copy| {
            let digest = new.as_ref().map(|new| digest_of(&new.path())).transpose()?.flatten();
            let on_host = version_of(digest.as_ref());
            block_on(mirror.record(&path, Agreement { intended: Some(on_host.clone()), ..before.clone() }))?;
            let after =
                Agreement { in_sandbox: unmirrored.unwrap_or_else(|| on_host.clone()), on_host, intended: None };
            let is_replaced = copy.replace(&path, &before.on_host, new.as_ref())?;
            block_on(mirror.record(&path, if is_replaced { after } else { before })).map(|()| digest)
        })
        .await
    }

    async fn record(&self, path: &str, agreement: Agreement) -> Result<()> {
        self.awake.transfers.fetch_add(1, Ordering::Relaxed);
        self.site.store().record_agreement(path.into(), agreement).await
    }

    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&HostCopy) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mirror = self.clone();
        blocking(move || work(&mirror.copy)).await
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        // Closing an inotify instance blocks for milliseconds.
        if let (Some(digests), Ok(runtime)) = (self.digests.get_mut().take(), Handle::try_current()) {
            runtime.spawn_blocking(|| drop(digests));
        }
    }
}

fn in_sync(version: Version) -> Agreement {
    Agreement { on_host: version.clone(), in_sandbox: version, intended: None }
}
