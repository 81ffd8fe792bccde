//! Downloads, lists and deletes files that exist only in a remote sandbox. Each of these wakes the sandbox.

use std::io;
use std::sync::Arc;

use anyhow::{Result, bail};
use napbox_base::ErrorKind;
use napbox_sandbox::Fetched;
use napbox_shared::protocol::Request;
use napbox_shared::protocol::trees::{FileStat, List, Listing, TreeRequest};
use napbox_shared::tree::Limits;

use super::Files;
use super::refusals::with_kind;
use crate::host_files::{NEVER_NEW, READ, failure, not_a_folder};
use crate::mirror::{Direction, unstage};
use crate::{Download, FileContent, FileInfo, FileKind, FileList, FileQuery, Mirror, WakePolicy, WorkspacePath};

impl Files {
    /// Wakes the sandbox and returns its mirror. Fails unless every staged file has reached the sandbox.
    pub(crate) async fn wake_for_files(&self, wake: WakePolicy) -> Result<Arc<Mirror>> {
        let mirror = self.wake_and_sync(wake).await?;
        mirror.refusal().map_or(Ok(mirror), |refusal| Err(ErrorKind::Conflict.error(refusal).into()))
    }

    async fn wake_and_sync(&self, wake: WakePolicy) -> Result<Arc<Mirror>> {
        if wake == WakePolicy::Never && self.lifecycle.sandbox.awake().is_none() {
            bail!(ErrorKind::Unavailable.error("its files are in its sandbox, which is asleep; wake it to see them"));
        }
        self.lifecycle.wake("files").await?;
        let ended = || ErrorKind::Unavailable.error("the sandbox has just ended; try again");
        let mirror = self.lifecycle.remote.mirror().ok_or_else(ended)?;
        mirror.sync(Direction::ToSandbox).await.map(|()| mirror)
    }

    /// Copies the file or folder at the sandbox's `path` to the host, excluding mounts.
    pub(crate) async fn fetch_remote(&self, mirror: &Mirror, path: &str, limits: Limits) -> Result<Fetched> {
        let config = self.site.config();
        let mounts = config.sandbox.mounts.iter().filter(|_| path == mirror.workdir).map(|mount| mount.name.clone());
        mirror.awake.fetch_tree(path, mounts.collect(), limits, &config.state_dir).await
    }

    pub(super) async fn download_remote(&self, wake: WakePolicy, located: &WorkspacePath) -> Result<Download> {
        let mirror = self.wake_for_files(wake).await?;
        let found = inspect(&mirror, located).await?;
        let (mode, info) = (found.mode, info_of(&mirror, located.name(), found));
        let irregular =
            || ErrorKind::Invalid.error(format!("cannot read {:?}: it is not a regular file", located.name()));
        match info.kind {
            FileKind::Folder => return Ok(Download::Folder),
            FileKind::File if mode & READ == 0 => {
                return Err(failure("read", located)(io::ErrorKind::PermissionDenied.into()));
            }
            FileKind::File => {}
            _ => bail!(irregular()),
        }
        let limits = Limits { entries: 1, bytes: self.largest_readable_file(), depth: 1 };
        let mut room = self.site.staging_room().await;
        room.grow_to(info.size.min(limits.bytes)).await?;
        let fetched = self.fetch_remote(&mirror, &info.sandbox_path, limits).await?;
        let size = fetched.path().symlink_metadata().ok().filter(|found| found.is_file()).ok_or_else(irregular)?.len();
        room.grow_to(size).await?;
        let content = FileContent::new(FileInfo { size, ..info }, std::fs::File::open(fetched.path())?);
        Ok(Download::File(Box::new(content.staged_in(room))))
    }

    pub(super) async fn list_remote(
        &self,
        wake: WakePolicy,
        located: &WorkspacePath,
        query: FileQuery,
    ) -> Result<FileList> {
        let limit = query.checked_limit()?;
        let mirror = self.wake_for_files(wake).await?;
        let folder = info_of(&mirror, located.name(), inspect(&mirror, located).await?);
        if folder.kind != FileKind::Folder {
            bail!(not_a_folder(&located.name()));
        }
        let prefix = if located.is_top() { String::new() } else { format!("{}/", located.name()) };
        let noise = NEVER_NEW.into_iter().filter(|_| located.is_top() && query.since.is_some());
        let after = query.after.map(|after| after.strip_prefix(&prefix).unwrap_or(&after).to_owned());
        let except = noise.map(Into::into).collect();
        let list = List { path: folder.sandbox_path, except, since: query.since, after, limit: limit + 1 };
        let Listing { entries, incomplete, as_of } =
            mirror.awake.ask(&Request::Tree(TreeRequest::List(list))).await.map_err(with_kind)?;
        let entries = entries.into_iter().map(|(path, entry)| info_of(&mirror, format!("{prefix}{path}"), entry));
        Ok(FileList::page(entries.collect(), limit, incomplete, as_of))
    }

    pub(super) async fn delete_remote(&self, located: &WorkspacePath) -> Result<bool> {
        // Unstage before waking: a wake would send the file first, and may be failing because of that file.
        let staged = located.clone();
        let sandbox = self.lifecycle.sandbox.clone();
        let unstaging = self.on_host(move |site, files| {
            let is_sleeping = sandbox.is_asleep();
            Ok(is_sleeping && (files.delete(&staged)?.is_some() | unstage(&site.folders(), &staged.path)))
        });
        let was_staged = unstaging.await?;
        Ok(self.wake_and_sync(WakePolicy::AsNeeded).await?.delete(located.path.clone()).await? || was_staged)
    }
}

async fn inspect(mirror: &Mirror, located: &WorkspacePath) -> Result<FileStat> {
    let entry: Option<FileStat> = mirror
        .awake
        .ask(&Request::Tree(TreeRequest::Inspect(mirror.in_sandbox(&located.name()))))
        .await
        .map_err(with_kind)?;
    entry.ok_or_else(|| failure("read", located)(io::ErrorKind::NotFound.into()))
}

fn info_of(mirror: &Mirror, path: String, FileStat { mode, size, modified }: FileStat) -> FileInfo {
    FileInfo { sandbox_path: mirror.in_sandbox(&path), path, kind: FileKind::of(mode), size, modified }
}
