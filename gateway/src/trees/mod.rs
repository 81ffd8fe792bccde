//! Tracks, compares, packs, unpacks and removes whole files and folders for the host.

mod digests;
mod extract;
mod listing;
mod prepared;
mod single;
mod unpack;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use napbox_shared::journal::QUOTA_FOLDER;
use napbox_shared::link::{Channel, LinkError};
use napbox_shared::protocol::Settings;
use napbox_shared::protocol::trees::{LinkPrepared, TOP, TreeRequest};
use napbox_shared::task;
use napbox_shared::tracking;
use napbox_shared::tree::{Limits, Packer, open_parent};
use parking_lot::Mutex;

use crate::paths::followed;
use crate::reply::reply;
use crate::{blocking, paths, process};
pub use digests::KnownDigests;

pub async fn answer(
    settings: &Settings,
    known: Arc<Mutex<KnownDigests>>,
    request: TreeRequest,
    mut channel: Channel,
) -> Result<(), LinkError> {
    let resolve = |path: &str| paths::resolve(settings, path);
    match request {
        TreeRequest::Digest { base, paths, each_in, limits } => {
            let base = resolve(&base);
            let quota_dir = quota_dir(settings);
            let digesting = move |_: &_| {
                let mut digests = known.lock().of_each_in(&base, &each_in, limits, &quota_dir);
                digests.append(&mut digests::of_paths(&base, paths, limits));
                Ok(digests)
            };
            reply(channel, blocking::run(digesting)).await
        }
        TreeRequest::Pack { path, except, limits } => {
            let path = resolve(&path);
            channel.send_bulk(move |output| pack(&path, &except, limits, output)).await
        }
        TreeRequest::Unpack { path, old } => {
            let path = resolve(&path);
            let error_context = format!("cannot write {}", path.display());
            let outcome = channel.receive_bulk(move |input| unpack::unpack(input, &path, old)).await;
            reply(channel, async { outcome.and_then(|unpacked| unpacked).context(error_context) }).await
        }
        TreeRequest::Remove(path) => {
            let path = resolve(&path);
            let removing = move |_: &_| remove(&path).with_context(|| format!("cannot delete {}", path.display()));
            reply(channel, blocking::run(removing)).await
        }
        TreeRequest::Inspect(path) => {
            let path = resolve(&path);
            reply(channel, blocking::run(move |_| listing::inspect(&path))).await
        }
        TreeRequest::Resolve(path) => {
            let path = resolve(&path);
            reply(channel, blocking::run(move |_| Ok(single::followed_in_part(&path)))).await
        }
        TreeRequest::Load { path, max_bytes } => {
            let path = resolve(&path);
            channel.send_bulk(move |output| single::load(&path, max_bytes, output)).await
        }
        TreeRequest::Store(path) => {
            let path = resolve(&path);
            let storing = move |input: &mut dyn io::Read| {
                single::store(input, &path)?;
                listing::inspect(&path)?.context("a command removed it at once")
            };
            let outcome = channel.receive_bulk(storing).await;
            reply(channel, async { outcome? }).await
        }
        TreeRequest::List(list) => {
            let path = resolve(&list.path);
            reply(channel, blocking::run(move |stop| listing::list(&followed(&path), &list, stop))).await
        }
        TreeRequest::LinkPrepared(LinkPrepared { environment, workdir, except }) => {
            let home = resolve("~");
            let linking = move |_: &_| {
                let environment = environment.as_deref().map(Path::new);
                let in_workdir =
                    prepared::Area { environment, name: "workdir", except: &except }.link(workdir.as_ref());
                Ok(in_workdir.and(prepared::Area { environment, name: "home", except: &[] }.link(&home))?)
            };
            reply(channel, blocking::run(linking)).await
        }
    }
}

/// Keeps the journal of the workspace's files, until the host drops the channel.
pub async fn track(settings: Settings, channel: Channel) {
    let serving = move || {
        let real = |path: &Path| followed(&paths::resolve(&settings, &path.to_string_lossy()));
        tracking::remote::serve(channel, &quota_dir(&settings), real, || !process::idle_time().is_zero());
    };
    task::spawn_blocking(serving).await.ok();
}

fn pack(path: &Path, except: &[String], limits: Limits, output: &mut dyn Write) -> io::Result<()> {
    let mut packer = Packer::new(output, limits);
    if let Ok((parent, name)) = open_parent(&followed(path)) {
        packer.add_tree(&parent, name, TOP.as_ref(), except)?;
    }
    packer.finish().map(drop)
}

fn quota_dir(settings: &Settings) -> PathBuf {
    Path::new(&settings.scratch_dir).join(QUOTA_FOLDER)
}

fn remove(path: &Path) -> io::Result<bool> {
    let Ok(found) = path.symlink_metadata() else { return Ok(false) };
    if !found.is_dir() {
        return fs::remove_file(path).map(|()| true);
    }
    fs::remove_dir_all(path).or_else(|_| unpack::unlock(path).and_then(|()| fs::remove_dir_all(path))).map(|()| true)
}
