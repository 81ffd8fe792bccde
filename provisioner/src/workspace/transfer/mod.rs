//! Export and import: a whole workspace as one tar.gz.

mod documents;
mod manifest;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Read, Seek};
use std::path::Path;
use std::pin::pin;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use napbox_shared::atomic;
use napbox_shared::tree::{Limits, Packer, open_parent};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use self::documents::Filter;
use self::manifest::{Manifest, require_real_folder};
use super::Workspace;
use super::operation::Purpose;
use crate::Error;
use crate::archive::{read_blocking, unpack_trees};
use crate::blocking::blocking;
use crate::files::HostFiles;
use crate::mirror::{Fetched, OUTGOING};
use crate::skills::{ADDED_FOLDER, Access};
use crate::store::{Delivery, Erasure, Scratch, remove_if_present};

/// In an export, and in a workspace's root folder.
const FOLDERS: [&str; 3] = ["workdir", "home", ADDED_FOLDER];
/// In a workspace's root folder: a checked export that is about to take its place.
pub const INCOMING: &str = "incoming";
const LIMITS: Limits = Limits::OF_A_WORKSPACE;

impl Workspace {
    pub(crate) async fn export_through(&self, filter: impl Filter, output: impl AsyncWrite) -> Result<(), Error> {
        let cannot_export = || format!("cannot export the workspace `{}`", self.id());
        // A slow reader holds nothing up, and gets no byte of an export that fails.
        // Before the files, so that a skill that is delivered meanwhile does not look deleted.
        let deliveries = self.provisioner().store().deliveries(self.id())?;
        let fetched = self.interruptible(Purpose::Work, self.fetch_if_remote()).await?.with_context(cannot_export)?;
        let packed =
            self.operate_on_files(move |workspace, files| workspace.pack(files, &fetched, deliveries, filter)).await;
        let (mut packed, mut output) = (tokio::fs::File::from_std(packed.with_context(cannot_export)?), pin!(output));
        tokio::io::copy(&mut packed, &mut output).await.with_context(cannot_export)?;
        Ok(output.flush().await.with_context(cannot_export)?)
    }

    pub(crate) async fn import_through(&self, filter: impl Filter, archive: impl AsyncRead) -> Result<(), Error> {
        let state_dir = self.provisioner().config().state_dir.clone();
        let unpacking = read_blocking(archive, move |input| unpack(input, &state_dir, filter));
        let scratch = unpacking.await.context("cannot import the archive")?;
        let exclusive = self.exclusive("replace").await?;
        let (workspace, incoming) = (self.clone(), self.folders().root.join(INCOMING));
        let moving = blocking(move || {
            remove_if_present(&incoming)?;
            atomic::rename(&scratch.path().join(INCOMING), &incoming).context("cannot import the archive")?;
            workspace.provisioner().store().sync_folders(workspace.id()).map(|()| exclusive)
        });
        Ok(self.begin_erasure(Erasure::Import, moving.await?).await?)
    }

    /// The steps of an import that has been recorded. Each can be repeated.
    pub(super) fn adopt_incoming(&self) -> Result<()> {
        let (root, store) = (self.folders().root, self.provisioner().store());
        let incoming = root.join(INCOMING);
        for folder in FOLDERS.iter().filter(|folder| incoming.join(folder).exists()) {
            remove_if_present(&root.join(folder))?;
            atomic::rename(&incoming.join(folder), &root.join(folder))?;
        }
        remove_if_present(&root.join(OUTGOING))?;
        let manifest = Manifest::read(&incoming)?;
        if manifest.covers_documents() {
            store.change_documents(self.id(), |stored| stored.replace_rows(documents::read(&incoming)?))?;
        }
        store.replace_records(self.id(), manifest.records)?;
        store.record_erasure(self.id(), None)?;
        remove_if_present(&incoming)
    }

    /// The first of [`FOLDERS`], as far as the host lacks them.
    async fn fetch_if_remote(&self) -> Result<Vec<Fetched>> {
        if !self.keeps_files_remotely() {
            return Ok(Vec::new());
        }
        let mirror = self.wake_for_files().await?;
        Ok(vec![
            self.fetch_remote(&mirror, &mirror.workdir, LIMITS).await?,
            self.fetch_remote(&mirror, "~", LIMITS).await?,
        ])
    }

    fn pack(
        &self,
        files: &HostFiles,
        fetched: &[Fetched],
        deliveries: BTreeMap<String, Delivery>,
        filter: impl Filter,
    ) -> Result<File> {
        self.recover_offloads()?;
        let _no_skill_is_added = self.skills(Access::Read)?;
        let _nor_delivered = self.0.skills_due.lock();
        let mut manifest = Manifest::of(self.provisioner().store().records(self.id())?, &self.folders().root);
        if !fetched.is_empty() {
            manifest.records.skill_deliveries = deliveries;
        }
        manifest.check(&self.folders().root)?;
        let mut packer = Packer::new(GzEncoder::new(BufWriter::new(files.spool()?.0), Compression::fast()), LIMITS);
        let (json, lines) = (manifest.to_json()?, files.spool()?.0);
        packer.add_file(manifest::NAME, json.len() as u64, &json[..])?;
        if let size @ 1.. = documents::export(self, &lines, filter)? {
            packer.add_file(documents::NAME, size, lines)?;
        }
        for (index, folder) in FOLDERS.into_iter().enumerate() {
            let path = fetched.get(index).map_or_else(|| self.folders().root.join(folder), Fetched::path);
            if let Ok((parent, name)) = open_parent(&path) {
                packer.add_tree(&parent, name, folder.as_ref(), &[]).with_context(|| format!("in its {folder}"))?;
            }
        }
        let mut packed = packer.finish()?.finish()?.into_inner()?;
        packed.rewind()?;
        Ok(packed)
    }
}

/// Gives a scratch folder in which [`INCOMING`] is on disk, and has the manifest and all of [`FOLDERS`].
fn unpack(input: &mut dyn Read, state_dir: &Path, filter: impl Filter) -> Result<Scratch> {
    let scratch = Scratch::new(state_dir)?;
    let top = scratch.path().join(INCOMING);
    fs::create_dir(&top)?;
    unpack_trees(input, &top, LIMITS)?;
    let manifest = Manifest::read(&top)?;
    for folder in FOLDERS {
        fs::create_dir(top.join(folder)).ok();
        require_real_folder(&top, folder)?;
    }
    manifest.check(&top)?;
    if manifest.covers_documents() {
        documents::check(&top, filter)?;
    }
    atomic::sync_tree(&top).context("cannot write it to the disk")?;
    Ok(scratch)
}
