//! The companion's one way to a workspace's files. Looking at them wakes no sandbox and keeps none awake.

use tokio::io::AsyncReadExt;

use crate::{Download, Error, ErrorKind, FileContent, FileList, FileQuery, Workspace};

/// Refuses with [`ErrorKind::Unavailable`] where the files cannot be seen without a wake. Callers then keep what they
/// last saw. No backend has such files: each keeps them on this host.
fn refuse_to_wake(_workspace: &Workspace) -> Result<(), Error> {
    Ok(())
}

/// One page of the folder at `path`.
pub async fn list(workspace: &Workspace, path: &str, after: Option<String>) -> Result<FileList, Error> {
    refuse_to_wake(workspace)?;
    workspace.as_onlooker(workspace.list_files(path, FileQuery { after, ..FileQuery::default() })).await
}

/// `None` for a folder.
pub async fn open(workspace: &Workspace, path: &str) -> Result<Option<Box<FileContent>>, Error> {
    refuse_to_wake(workspace)?;
    Ok(match workspace.as_onlooker(workspace.download(path)).await? {
        Download::File(file) => Some(file),
        Download::Folder => None,
    })
}

/// The file at `path` as text, in which bytes that are not UTF-8 are replaced.
pub async fn read_text(workspace: &Workspace, path: &str, max_bytes: usize) -> Result<String, Error> {
    let file = open(workspace, path).await?;
    let mut file = file.ok_or_else(|| ErrorKind::Invalid.error(format!("{path:?} is a folder")))?;
    let (size, mut bytes) = (file.info().size, Vec::new());
    if size > max_bytes as u64 {
        return Err(ErrorKind::TooLarge.error(format!("{path:?} has {size} bytes and may have {max_bytes}")));
    }
    let read = file.read_to_end(&mut bytes).await;
    read.map_err(|error| ErrorKind::Other.error(format!("cannot read {path:?}: {error}")))?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}
