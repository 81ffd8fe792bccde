//! Downloads, lists and deletes the files that only the sandbox has. All of this wakes it.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use napbox_shared::protocol::Request;
use napbox_shared::protocol::trees::{Entry, List, Listing, TreeRequest};
use napbox_shared::tree::Limits;
use rustix::fs::FileType;

use super::Workspace;
use super::operation::must_not_wake;
use crate::ErrorKind;
use crate::files::{Download, FileContent, FileInfo, FileKind, FileList, FileQuery, OWN_FOLDER, Place};
use crate::mirror::{Direction, Fetched, Mirror, unstage};
use crate::skills::SKILLS_FOLDER;

impl Workspace {
    /// The mirror of the sandbox, which has all that was staged.
    pub(super) async fn wake_for_files(&self) -> Result<Arc<Mirror>> {
        let mirror = self.wake_and_sync().await?;
        mirror.refusal().map_or(Ok(mirror), |refusal| Err(ErrorKind::Conflict.error(refusal).into()))
    }

    async fn wake_and_sync(&self) -> Result<Arc<Mirror>> {
        if must_not_wake() && self.0.sandbox.awake().is_none() {
            bail!(ErrorKind::Unavailable.error("its files are in its sandbox, which is asleep; wake it to see them"));
        }
        self.wake("files").await?;
        let mirror =
            self.mirror().ok_or_else(|| ErrorKind::Unavailable.error("the sandbox has just ended; try again"))?;
        mirror.sync(Direction::ToSandbox).await.map(|()| mirror)
    }

    /// A copy of the file or folder at `path`, as commands see it, less any mounts.
    pub(super) async fn fetch_remote(&self, mirror: &Mirror, path: &str, limits: Limits) -> Result<Fetched> {
        let config = self.provisioner().config();
        let mounts = config.sandbox.mounts.iter().filter(|_| path == mirror.workdir).map(|mount| mount.name.clone());
        mirror.awake.fetch_tree(path, mounts.collect(), limits, &config.state_dir).await
    }

    pub(super) async fn download_remote(&self, place: &Place) -> Result<Download> {
        let mirror = self.wake_for_files().await?;
        let info = inspect(&mirror, place).await?;
        let irregular =
            || ErrorKind::Invalid.error(format!("cannot read {:?}: it is not a regular file", place.name()));
        match info.kind {
            FileKind::Folder => return Ok(Download::Folder),
            FileKind::File => {}
            _ => bail!(irregular()),
        }
        let limits = Limits { entries: 1, bytes: self.largest_readable_file(), depth: 1 };
        let fetched = self.fetch_remote(&mirror, &info.sandbox_path, limits).await?;
        let size = fetched.path().symlink_metadata().ok().filter(|found| found.is_file()).ok_or_else(irregular)?.len();
        Ok(Download::File(Box::new(FileContent::new(FileInfo { size, ..info }, std::fs::File::open(fetched.path())?))))
    }

    pub(super) async fn list_remote(&self, place: &Place, query: FileQuery) -> Result<FileList> {
        let (limit, mirror) = (query.checked_limit()?, self.wake_for_files().await?);
        let folder = inspect(&mirror, place).await?;
        if folder.kind != FileKind::Folder {
            bail!(ErrorKind::Invalid.error(format!("cannot list {:?}: it is not a folder", place.name())));
        }
        let prefix = if place.is_top() { String::new() } else { format!("{}/", place.name()) };
        // Deliveries and offloads are not the agent's doing.
        let noise = [SKILLS_FOLDER, OWN_FOLDER].into_iter().filter(|_| place.is_top() && query.since.is_some());
        let after = query.after.map(|after| after.strip_prefix(&prefix).unwrap_or(&after).to_owned());
        let list = List {
            path: folder.sandbox_path,
            except: noise.map(Into::into).collect(),
            since: query.since,
            after,
            limit: limit + 1,
        };
        let Listing { entries, incomplete, as_of } = mirror.awake.ask(&Request::Tree(TreeRequest::List(list))).await?;
        let has_more = entries.len() > limit;
        let entries: Vec<_> = entries
            .into_iter()
            .take(limit)
            .map(|(path, entry)| info_of(&mirror, format!("{prefix}{path}"), entry))
            .collect();
        Ok(FileList {
            next: entries.last().filter(|_| has_more).map(|last| last.path.clone()),
            entries,
            incomplete,
            as_of,
        })
    }

    pub(super) async fn delete_remote(&self, place: &Place) -> Result<bool> {
        // Before the wake, which would send it first, and may be failing for that very reason.
        let staged = place.clone();
        let unstaging = self.with_files(move |workspace, files| {
            let is_sleeping = workspace.0.sandbox.is_asleep();
            Ok(is_sleeping && (files.delete(&staged)?.is_some() | unstage(&workspace.folders(), &staged.path)))
        });
        let was_staged = unstaging.await?;
        Ok(self.wake_and_sync().await?.delete(place.path.clone()).await? || was_staged)
    }
}

async fn inspect(mirror: &Mirror, place: &Place) -> Result<FileInfo> {
    let entry: Option<Entry> =
        mirror.awake.ask(&Request::Tree(TreeRequest::Inspect(mirror.in_sandbox(&place.name())))).await?;
    let missing = || ErrorKind::NotFound.error("there is no such file or folder");
    Ok(info_of(
        mirror,
        place.name(),
        entry.ok_or_else(missing).with_context(|| format!("cannot read {:?}", place.name()))?,
    ))
}

fn info_of(mirror: &Mirror, path: String, Entry { mode, size, modified }: Entry) -> FileInfo {
    let kind = match FileType::from_raw_mode(mode as _) {
        FileType::RegularFile => FileKind::File,
        FileType::Directory => FileKind::Folder,
        FileType::Symlink => FileKind::Link,
        _ => FileKind::Other,
    };
    FileInfo { sandbox_path: mirror.in_sandbox(&path), path, kind, size, modified }
}
