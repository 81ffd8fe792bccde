//! Export and import.

use std::path::PathBuf;
use std::pin::pin;

use anyhow::{Context, Result};
use futures::future::join_all;
use napbox_base::archive::read_blocking;
use napbox_base::cores::Place;
use napbox_base::{Error, Staging, blocking, remove_if_present};
use napbox_history::{HOME, Lease, Manifest, WORKDIR};
use napbox_shared::atomic;
use napbox_store::Erasure;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use super::Workspace;
use crate::checkpoints::stored;
use crate::lifecycle::Purpose;
use crate::{CallContext, DocumentFilter, Offloads, Owner, WakePolicy, export};

impl Workspace {
    pub async fn export(&self, output: impl AsyncWrite) -> Result<(), Error> {
        let cannot_export = || format!("cannot export the workspace `{}`", self.id());
        // Read before fetching the files, so that a skill that is delivered meanwhile does not look deleted.
        let delivered = self.store().deliveries().await?;
        let (fetched, staging) = self
            .lifecycle
            .interruptible(Purpose::Work, self.fetch_if_elsewhere())
            .await?
            .with_context(cannot_export)?;
        let deliveries = self.lifecycle.deliveries.clone();
        let filter = self.document_filter(Owner::Operator);
        let fetched = export::Fetched { folders: fetched, deliveries: delivered };
        let abandoned = CancellationToken::new();
        let _ends_with_the_caller = abandoned.clone().drop_guard();
        let pace = export::Pace { place: Place::take(self.site.tenant().await).await, abandoned };
        // Pack to a file first, so that a slow reader blocks nothing and a failed export writes no output.
        let packing = self.files.operate(WakePolicy::AsNeeded, move |site, files| {
            let _staging = staging;
            Offloads::recover(files)?;
            export::pack(site.store(), files, &deliveries, fetched, filter, pace)
        });
        let mut packed = tokio::fs::File::from_std(packing.await.with_context(cannot_export)?);
        let mut output = pin!(output);
        tokio::io::copy(&mut packed, &mut output).await.with_context(cannot_export)?;
        Ok(output.flush().await.with_context(cannot_export)?)
    }

    pub async fn import(&self, context: &CallContext, archive: impl AsyncRead) -> Result<(), Error> {
        let state_dir = self.config().state_dir.clone();
        let filter = self.document_filter(context.owner);
        let unpacking = read_blocking(archive, move |input| export::unpack(input, &state_dir, filter));
        let staging = unpacking.await.context("cannot import the archive")?;
        let exclusive = self.lifecycle.finish_erasure_under(self.lock_exclusively("replace").await?).await?;
        self.lifecycle.refuse_to_create().await?;
        let folders = self.site.folders();
        let moving = blocking(move || {
            let incoming = folders.root.join(export::INCOMING);
            remove_if_present(&incoming)?;
            atomic::rename(&staging.path().join(export::INCOMING), &incoming).context("cannot import the archive")?;
            folders.sync().map(|()| exclusive)
        });
        self.erase(Erasure::Import, moving.await?).await?;
        self.lifecycle.note_unmeasured_files();
        join_all(self.provisioner.0.extensions.iter().map(|extension| extension.after_import(self))).await;
        Ok(())
    }

    /// Without an extension that can validate documents, none are exported or imported.
    fn document_filter(&self, owner: Owner) -> DocumentFilter {
        let mut extensions = self.provisioner.0.extensions.iter();
        extensions.find_map(|extension| extension.document_filter(owner)).unwrap_or_else(|| Box::new(|_| Ok(None)))
    }

    /// Copies of the workdir and the home unless the host has those, and the folders that hold the copies.
    async fn fetch_if_elsewhere(&self) -> Result<(Vec<PathBuf>, Vec<Staging>)> {
        let checkpoints = &self.lifecycle.checkpoints;
        if checkpoints.is_stored().await {
            let (site, names) = (self.site.clone(), checkpoints.names().await?);
            let copy = move |_: &mut Lease, manifest: &Manifest, _| stored::copy_out(&site, manifest, &names);
            match checkpoints.with_recorder(|recorder| recorder.with_complete(&[], copy)).await {
                Ok(staging) => {
                    return Ok(([WORKDIR, HOME].map(|area| staging.path().join(area)).into(), vec![staging]));
                }
                Err(error) => tracing::debug!("the export takes a wake: {error:#}"),
            }
        }
        if self.files.is_on_host_once_laid_out(WakePolicy::AsNeeded).await? {
            return Ok(Default::default());
        }
        let mirror = self.files.wake_for_files(WakePolicy::AsNeeded).await?;
        let workdir = self.files.fetch_remote(&mirror, &mirror.workdir, export::LIMITS).await?;
        let home = self.files.fetch_remote(&mirror, "~", export::LIMITS).await?;
        Ok([workdir, home].into_iter().map(|fetched| (fetched.path(), fetched.into_staging())).unzip())
    }
}
