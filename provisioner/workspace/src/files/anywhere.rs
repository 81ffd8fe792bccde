//! Files at any path. The gateway handles those outside the workdir and the project, so the host's own rights never
//! come into it.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use napbox_base::{Error, ErrorKind, Progress};
use napbox_sandbox::Awake;
use napbox_shared::link::Reply;
use napbox_shared::protocol::Request;
use napbox_shared::protocol::trees::{FileStat, List, Listing, TreeRequest};
use napbox_shared::without_dots;
use tokio::io::AsyncRead;

use super::refusals::with_kind;
use super::{Files, receive, refuse_folder_name};
use crate::{CallContext, Download, FileContent, FileInfo, FileKind, FileList, FileQuery, WakePolicy};

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read(WakePolicy),
    Change,
}

enum Reached<T> {
    Done(T),
    /// Links led back to this path in the workdir or the project, whose own rules apply.
    Inside(String),
}

impl Files {
    pub async fn upload_anywhere(&self, path: &str, content: impl AsyncRead) -> Result<FileInfo, Error> {
        if !self.is_elsewhere(path).await? {
            return self.upload(path, content).await;
        }
        refuse_folder_name(path)?;
        let mut staged = self.on_host(|_, files| files.stage_file()).await?;
        let (size, _room) = receive(&self.site, content, &staged, path).await?;
        self.lifecycle.admit_bytes(size).await?;
        let sent = staged.rewind().and_then(|()| staged.try_clone()).context("cannot read the upload back")?;
        match self.reach("write", path, Access::Change, |awake, path| store(awake, path, sent)).await? {
            Reached::Done(info) => Ok(info),
            Reached::Inside(path) => self.upload(&path, tokio::fs::File::from_std(staged)).await,
        }
    }

    pub async fn download_anywhere(&self, context: &CallContext, path: &str) -> Result<Download, Error> {
        if !self.is_elsewhere(path).await? {
            return self.download(context, path).await;
        }
        refuse_reader(context, path)?;
        match self.reach("read", path, Access::Read(context.wake), |awake, path| self.load(awake, path)).await? {
            Reached::Done(download) => Ok(download),
            Reached::Inside(path) => self.download(context, &path).await,
        }
    }

    pub async fn list_anywhere(&self, context: &CallContext, path: &str, query: FileQuery) -> Result<FileList, Error> {
        if !self.is_elsewhere(path).await? {
            return self.list(context, path, query).await;
        }
        refuse_reader(context, path)?;
        match self.reach("list", path, Access::Read(context.wake), |awake, path| list(awake, path, &query)).await? {
            Reached::Done(list) => Ok(list),
            Reached::Inside(path) => self.list(context, &path, query).await,
        }
    }

    pub async fn delete_anywhere(&self, path: &str) -> Result<bool, Error> {
        if !self.is_elsewhere(path).await? {
            return self.delete(path).await;
        }
        let remove = |awake: Arc<Awake>, path| async move { awake.remove_tree(path).await };
        match self.reach("delete", path, Access::Change, remove).await? {
            Reached::Done(existed) => Ok(existed),
            Reached::Inside(path) => self.delete(&path).await,
        }
    }

    async fn is_elsewhere(&self, path: &str) -> Result<bool, Error> {
        Ok(self.layout().await.parse_any(path)?.is_none() && path.starts_with('/'))
    }

    /// Has the sandbox resolve `path`, and runs `work` on the result if that is allowed.
    async fn reach<T, F: Future<Output = Result<T>>>(
        &self,
        verb: &str,
        path: &str,
        access: Access,
        work: impl FnOnce(Arc<Awake>, String) -> F,
    ) -> Result<Reached<T>, Error> {
        let is_change = access == Access::Change;
        let reaching = async {
            let named = without_dots(path.as_ref());
            refuse_system_path(&named)?;
            let awake = self.awake_for(access).await?;
            // A change acts on a final link itself.
            let split = named.parent().zip(named.file_name()).filter(|_| is_change);
            let followed = split.map_or(&*named, |(parent, _)| parent).display().to_string();
            let mut real: PathBuf = awake.ask(&Request::Tree(TreeRequest::Resolve(followed))).await?;
            real.extend(split.map(|(_, name)| name));
            refuse_system_path(&real)?;
            let text = real.display().to_string();
            if self.layout().await.locate(&real).is_some() {
                return Ok(Reached::Inside(text));
            }
            if let Some(cause) = self.on_host(move |_, files| files.objection_elsewhere(&real, is_change)).await? {
                bail!(ErrorKind::Invalid.error(cause).like(io::ErrorKind::PermissionDenied));
            }
            let outcome = work(awake, text).await;
            if is_change {
                self.lifecycle.protected.check().await;
                self.lifecycle.checkpoints.record_now().await;
            }
            outcome.map(Reached::Done)
        };
        let wake = if let Access::Read(wake) = access { wake } else { WakePolicy::AsNeeded };
        let outcome = self.lifecycle.interruptible(wake.into(), Box::pin(reaching)).await?;
        Ok(outcome.map_err(with_kind).with_context(|| format!("cannot {verb} {path:?}"))?)
    }

    async fn awake_for(&self, access: Access) -> Result<Arc<Awake>> {
        match access {
            // A file in the home can change what any program there does, as agent code can.
            Access::Change => self.lifecycle.wake_for("files", &[], &Progress::default()).await,
            Access::Read(WakePolicy::AsNeeded) => self.lifecycle.wake("files").await,
            Access::Read(WakePolicy::Never) => {
                let asleep = || ErrorKind::Unavailable.error("only the sandbox has that path; wake it to see it");
                Ok(self.lifecycle.sandbox.awake().ok_or_else(asleep)?)
            }
        }
    }

    async fn load(&self, awake: Arc<Awake>, path: String) -> Result<Download> {
        let info = inspect(&awake, &path).await?;
        let max_bytes = self.largest_readable_file();
        match info.kind {
            FileKind::Folder => return Ok(Download::Folder),
            FileKind::File if info.size <= max_bytes => {}
            FileKind::File => bail!(ErrorKind::TooLarge.error(format!("it is over {max_bytes} bytes; split it"))),
            _ => bail!(ErrorKind::Invalid.error("it is not a regular file")),
        }
        let mut room = self.site.staging_room().await;
        room.grow_to(info.size).await?;
        let mut copy = self.on_host(|_, files| files.stage_file()).await?;
        let mut channel = awake.open(&Request::Tree(TreeRequest::Load { path, max_bytes })).await?;
        let receiving = channel.receive_bulk(move |input| {
            let size = io::copy(&mut io::Read::take(input, max_bytes), &mut copy)?;
            copy.rewind().map(|()| (size, copy))
        });
        let (size, copy) = receiving.await??;
        room.grow_to(size).await?;
        Ok(Download::File(Box::new(FileContent::new(FileInfo { size, ..info }, copy).staged_in(room))))
    }
}

/// Such a caller can run no command, so it must not get all that a command could read, such as the keys in the home.
fn refuse_reader(context: &CallContext, path: &str) -> Result<(), Error> {
    let why = || format!("a token with the scope `read` reaches only the workdir and the project, and not {path:?}");
    if context.only_reads { Err(ErrorKind::Forbidden.error(why())) } else { Ok(()) }
}

/// These would show the gateway's own process, and not a command's.
fn refuse_system_path(path: &Path) -> Result<()> {
    if path.starts_with("/proc") || (path.starts_with("/dev") && !path.starts_with("/dev/shm")) {
        bail!(ErrorKind::Invalid.error("/proc and /dev are outside what can be transferred; use a command"));
    }
    Ok(())
}

async fn store(awake: Arc<Awake>, path: String, mut content: File) -> Result<FileInfo> {
    let mut channel = awake.open(&Request::Tree(TreeRequest::Store(path.clone()))).await?;
    // A gateway that refuses stops reading, and has said why.
    channel.send_bulk(move |output| io::copy(&mut content, output).map(drop)).await.ok();
    Ok(info_of(path, channel.receive::<Reply<FileStat>>().await??))
}

async fn list(awake: Arc<Awake>, path: String, query: &FileQuery) -> Result<FileList> {
    let limit = query.checked_limit()?;
    if inspect(&awake, &path).await?.kind != FileKind::Folder {
        bail!(ErrorKind::Invalid.error("it is not a folder").like(io::ErrorKind::NotADirectory));
    }
    let prefix = format!("{}/", path.trim_end_matches('/'));
    let after = query.after.as_ref().map(|after| after.strip_prefix(&prefix).unwrap_or(after).to_owned());
    let list = List { path, except: Vec::new(), since: query.since, after, limit: limit + 1 };
    let Listing { entries, incomplete, as_of } = awake.ask(&Request::Tree(TreeRequest::List(list))).await?;
    let entries = entries.into_iter().map(|(name, entry)| info_of(format!("{prefix}{name}"), entry));
    Ok(FileList::page(entries.collect(), limit, incomplete, as_of))
}

async fn inspect(awake: &Awake, path: &str) -> Result<FileInfo> {
    let entry: Option<FileStat> = awake.ask(&Request::Tree(TreeRequest::Inspect(path.into()))).await?;
    let missing = || ErrorKind::NotFound.error("there is no such file or folder").like(io::ErrorKind::NotFound);
    Ok(info_of(path.into(), entry.ok_or_else(missing)?))
}

fn info_of(path: String, FileStat { mode, size, modified }: FileStat) -> FileInfo {
    FileInfo { sandbox_path: path.clone(), path, kind: FileKind::of(mode), size, modified }
}
