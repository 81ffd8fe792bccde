//! Moves files into and out of a workspace. That wakes the sandbox only for files that it alone has.

use std::io::Read;
use std::pin::pin;

use anyhow::{Context, Result};
use napbox_shared::view::{View, Window};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::Workspace;
use super::operation::Purpose;
use crate::files::{Download, FileContent, FileInfo, FileList, FileQuery, HostFiles, Layout, OWN_FOLDER, Place, Spool};
use crate::mirror::{Direction, Scope};
use crate::skills::SKILLS_FOLDER;
use crate::{Error, ErrorKind};

const CHUNK_BYTES: usize = 256 << 10;
/// A command can make a file of any size in an instant, and the host would read through it to find a line.
const MIN_READABLE_BYTES: u64 = 1 << 30;

impl Workspace {
    /// Stores `content` as the file at `path`, which starts at the workdir or is absolute as the model sees it.
    ///
    /// Missing folders are made. The file appears, or replaces the one that was there, only once it is whole.
    pub async fn upload(&self, path: &str, content: impl AsyncRead) -> Result<FileInfo, Error> {
        let named = self.layout().parse(path)?;
        if path.ends_with('/') {
            return Err(ErrorKind::Invalid.error(format!("the path {path:?} ends in `/`; name a file")));
        }
        let foreseen = named.clone();
        let spool = self.with_files(move |_, files| files.destination(&foreseen).and_then(|_| files.spool())).await?;
        // A slow sender holds nothing up: until its end, the upload is no part of the workspace.
        receive(content, &spool, path, self.provisioner().config().workspace.max_upload_size).await?;
        self.change_files(move |workspace, files| {
            let place = files.destination(&named)?;
            workspace.provisioner().store().record_upload(workspace.id(), &place.name())?;
            let installed = files.install(&spool, &place)?;
            if workspace.is_context_file(&place) {
                workspace.provisioner().store().record_due(workspace.id(), &place.name())?;
            }
            Ok(installed)
        })
        .await
    }

    /// Opens the file at `path`. Links are followed as far as they stay in the workdir, the mounts and the project.
    pub async fn download(&self, path: &str) -> Result<Download, Error> {
        let place = self.place_to_read(path).await?;
        let staged = place.clone();
        let opened = self.operate_on_files(move |_, files| files.open(&staged)).await;
        // What is still staged is newer than anything in the sandbox, and a mirrored file is current by now.
        let is_known = matches!(opened, Ok(Some(_)))
            || (self.is_context_file(&place)
                && opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound));
        if self.is_in_sandbox_alone(&place) && !is_known {
            return Ok(self.interruptible(Purpose::Work, self.download_remote(&place)).await??);
        }
        let opened = opened?;
        Ok(opened.map_or(Download::Folder, |(info, file)| Download::File(Box::new(FileContent::new(info, file)))))
    }

    /// Lists the folder at `path`, which is empty for the workdir, or what has changed anywhere beneath it.
    pub async fn list_files(&self, path: &str, query: FileQuery) -> Result<FileList, Error> {
        let place = self.place_to_read(path).await?;
        if self.is_in_sandbox_alone(&place) {
            return Ok(self.interruptible(Purpose::Work, self.list_remote(&place, query)).await??);
        }
        self.operate_on_files(move |_, files| files.list(&place, &query)).await
    }

    /// Deletes the file, the link or the whole folder at `path`, and says whether there was one.
    pub async fn delete_file(&self, path: &str) -> Result<bool, Error> {
        let place = self.layout().parse(path)?;
        if self.is_in_sandbox_alone(&place) {
            self.host_files().refuse_deletion(&place)?;
            return Ok(self.interruptible(Purpose::Work, self.delete_remote(&place)).await??);
        }
        self.change_files(move |workspace, files| {
            let Some(deleted) = files.delete(&place)? else { return Ok(false) };
            workspace.provisioner().store().forget_uploads_at(workspace.id(), &deleted.name()).map(|()| true)
        })
        .await
    }

    /// Reads an upload or an offload as it is now. `None` for any other path, and for what only the sandbox can read.
    pub(crate) async fn read_staged_path(&self, path: &str, window: Window) -> Result<Option<View>> {
        let Some(place) = self.layout().locate_for_tool(path.as_ref()) else { return Ok(None) };
        if self.mirror().is_some() {
            return Ok(None);
        }
        self.with_files(move |workspace, files| {
            let is_current = || anyhow::Ok(!workspace.remote()?.is_some_and(|record| record.is_unsynced));
            let is_upload = || workspace.provisioner().store().is_upload(workspace.id(), &place.name());
            let is_served = place.is_offload() || (is_upload()? && is_current()?);
            if !is_served {
                return Ok(None);
            }
            let readable = workspace.largest_readable_file();
            let opened = files.open(&place).ok().flatten().filter(|(info, _)| info.size <= readable);
            let Some((FileInfo { sandbox_path, size, .. }, file)) = opened else { return Ok(None) };
            let view = View::of(file.take(size), &sandbox_path, size, window);
            view.map(Some).with_context(|| format!("cannot read {sandbox_path}"))
        })
        .await
    }

    /// Runs `work` on a thread that may block.
    pub(crate) async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &HostFiles) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.blocking(move |workspace| work(workspace, &workspace.host_files())).await
    }

    /// As [`with_files`](Self::with_files), as one operation that lasts as long as `work`, even if the caller leaves.
    pub(super) async fn operate_on_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &HostFiles) -> Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let operation = self.operation().await?;
        let working = self.with_files(move |workspace, files| {
            let _operation = operation;
            work(workspace, files)
        });
        Ok(working.await?)
    }

    /// As [`operate_on_files`](Self::operate_on_files), for a change that is to be on disk, and seen by running commands.
    pub(super) async fn change_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &HostFiles) -> Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let durably = |workspace: &Self, files: &HostFiles| {
            let (outcome, store) = (work(workspace, files)?, workspace.provisioner().store());
            store.sync_folders(workspace.id())?;
            store.sync().map(|()| outcome)
        };
        let outcome = self.operate_on_files(durably).await?;
        self.pass_on_changes().await;
        Ok(outcome)
    }

    /// The changes stand even if this fails, and the next operation tries again.
    pub(super) async fn pass_on_changes(&self) {
        if let Err(error) = self.sync_if_awake(Direction::ToSandbox).await {
            tracing::warn!("{error:#}");
        }
    }

    pub(super) fn largest_readable_file(&self) -> u64 {
        self.provisioner().config().workspace.max_upload_size.max(MIN_READABLE_BYTES)
    }

    /// Whether the host has no mirror of `place`.
    pub(super) fn is_in_sandbox_alone(&self, place: &Place) -> bool {
        place.is_in("") && !place.is_in(SKILLS_FOLDER) && !place.is_in(OWN_FOLDER) && self.keeps_files_remotely()
    }

    fn is_context_file(&self, place: &Place) -> bool {
        Scope::new(self.provisioner().config()).is_context_file(&place.path)
    }

    pub(super) fn host_files(&self) -> HostFiles {
        HostFiles::new(self.spec(), self.workdir())
    }

    pub(super) fn layout(&self) -> Layout {
        Layout::new(&self.provisioner().config().sandbox, self.workdir())
    }

    /// A path in a skill brings that skill into the workdir, as it would for a command.
    async fn place_to_read(&self, path: &str) -> Result<Place, Error> {
        let place = self.layout().parse(path)?;
        if place.is_in(SKILLS_FOLDER) || self.is_context_file(&place) {
            self.interruptible(Purpose::Work, self.refresh_mirror()).await??;
        }
        if place.is_in(SKILLS_FOLDER) && place.path.iter().count() > 1 {
            let _operation = self.operation().await?;
            self.deliver_skills(&[&place.name()]).await?;
        }
        Ok(place)
    }
}

async fn receive(content: impl AsyncRead, spool: &Spool, path: &str, limit: u64) -> Result<(), Error> {
    let unwritable = |error| ErrorKind::Other.error(format!("cannot store {path:?}: {error}"));
    let broken = |error| ErrorKind::Invalid.error(format!("the upload of {path:?} broke off: {error}; send it again"));
    let mut file = tokio::fs::File::from_std(spool.0.try_clone().map_err(unwritable)?);
    let (mut content, mut chunk, mut size) = (pin!(content), vec![0; CHUNK_BYTES], 0);
    loop {
        let count = content.read(&mut chunk).await.map_err(broken)?;
        size += count as u64;
        if size > limit {
            return Err(ErrorKind::TooLarge.error(format!(
                "{path:?} is over the limit of {limit} bytes for an upload; raise `workspace.max_upload_size`"
            )));
        }
        if count == 0 {
            return file.flush().await.map_err(unwritable);
        }
        file.write_all(&chunk[..count]).await.map_err(unwritable)?;
    }
}
