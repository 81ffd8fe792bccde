//! Holds an upload to the modes in a workdir that is not on this host. The mirror, which carries it there, obeys none.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use napbox_shared::protocol::Request;
use napbox_shared::protocol::trees::{FileStat, TreeRequest};
use tokio::time::timeout;

use super::Files;
use crate::host_files::{WRITE, failure};
use crate::{FileKind, Mirror, WorkspacePath};

/// What an upload meets.
#[derive(Default)]
pub(super) struct Modes {
    /// Of what it replaces.
    pub old: Option<u32>,
    /// Of the nearest of its folders that exists.
    pub folder: Option<u32>,
}

impl Files {
    /// Refuses what a command could not write, and gives `staged` the mode of the file that it replaces. It wakes
    /// nothing, so an upload passes where neither a running sandbox nor the history knows the modes.
    pub(super) async fn apply_remote_modes(&self, located: &WorkspacePath, staged: &File) -> Result<()> {
        let path = located.clone();
        let modes = match self.lifecycle.remote.mirror() {
            Some(mirror) => {
                let asking = timeout(self.site.config().sandbox.timeout, in_sandbox(&mirror, &path.path));
                asking.await.ok().and_then(Result::ok)
            }
            None => self.in_history(move |stored| stored.modes_at(&path).map(Some)).await?,
        };
        let Modes { old, folder } = modes.unwrap_or_default();
        let old = old.filter(|mode| FileKind::of(*mode) == FileKind::File);
        let folder = folder.filter(|mode| FileKind::of(*mode) == FileKind::Folder);
        if old.into_iter().chain(folder).any(|mode| mode & WRITE == 0) {
            return Err(failure("write", located)(io::ErrorKind::PermissionDenied.into()));
        }
        Ok(old.map_or(Ok(()), |mode| staged.set_permissions(Permissions::from_mode(mode & 0o777)))?)
    }
}

async fn in_sandbox(mirror: &Mirror, path: &Path) -> Result<Modes> {
    let whole = |path: &Path| mirror.in_sandbox(&path.to_string_lossy());
    let mode_of = async |path| {
        let found: Option<FileStat> = mirror.awake.ask(&Request::Tree(TreeRequest::Inspect(path))).await?;
        anyhow::Ok(found.map(|found| found.mode))
    };
    let mut modes = Modes { old: mode_of(whole(path)).await?, folder: None };
    for folder in path.ancestors().skip(1) {
        modes.folder = mode_of(whole(folder)).await?;
        if modes.folder.is_some() {
            break;
        }
    }
    // `Inspect` follows a final link, which an upload replaces.
    if let (Some(_), Some(folder), Some(name)) = (modes.old, path.parent(), path.file_name()) {
        let real = async |path| mirror.awake.ask::<String>(&Request::Tree(TreeRequest::Resolve(path))).await;
        if Path::new(&real(whole(folder)).await?).join(name) != Path::new(&real(whole(path)).await?) {
            modes.old = None;
        }
    }
    Ok(modes)
}
