//! All of the companion's access to a workspace's files. Reading neither wakes a sandbox nor keeps one awake.
//!
//! Files that only a sleeping sandbox has give [`ErrorKind::Unavailable`], and callers then keep what they last saw.

use std::time::SystemTime;

use napbox_base::{Error, ErrorKind, since_epoch};
use napbox_workspace::{
    CallContext, Download, FileContent, FileInfo, FileKind, FileList, FileQuery, Rights, Workspace,
};
use tokio::io::AsyncReadExt;

/// A file's size, and when it was modified in nanoseconds.
pub type Stamp = (u64, u64);

/// An import truncates times to whole seconds, which does not count as a change.
pub fn is_unchanged(before: &Stamp, now: &Stamp) -> bool {
    now == before || *now == (before.0, before.1 - before.1 % 1_000_000_000)
}

pub struct FoundFile {
    pub name: String,
    pub is_folder: bool,
    pub stamp: Stamp,
}

impl FoundFile {
    pub fn new(name: &str, is_folder: bool, size: u64, modified: SystemTime) -> Self {
        let modified = since_epoch(modified).as_nanos() as u64;
        Self { name: name.into(), is_folder, stamp: (size, modified) }
    }

    fn of(info: &FileInfo) -> Option<Self> {
        let name = info.path.rsplit('/').next()?;
        let is_folder = info.kind == FileKind::Folder;
        (is_folder || info.kind == FileKind::File).then(|| Self::new(name, is_folder, info.size, info.modified))
    }
}

/// One page of the folder at `path`.
pub async fn list(workspace: &Workspace, path: &str, after: Option<String>) -> Result<FileList, Error> {
    let mut query = FileQuery::default();
    query.after = after;
    workspace.files.list(&context_without_waking(workspace), path, query).await
}

/// The files and folders at `path`, stopping at the page that reaches `limit`. For a file, just that file.
pub async fn entries(workspace: &Workspace, path: &str, limit: usize) -> Result<Vec<FoundFile>, Error> {
    let mut entries = Vec::new();
    let mut after = None;
    loop {
        let page = match list(workspace, path, after).await {
            Err(error) if error.kind() == ErrorKind::Invalid => {
                return Ok(Vec::from_iter(FoundFile::of(open(workspace, path).await?.ok_or(error)?.info())));
            }
            page => page?,
        };
        entries.extend(page.entries.iter().filter_map(FoundFile::of));
        after = page.next;
        if after.is_none() || entries.len() >= limit {
            return Ok(entries);
        }
    }
}

/// Makes the folder at `path` if it is missing.
pub async fn make_folder(workspace: &Workspace, path: &str) -> Result<(), Error> {
    match list(workspace, path, None).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            workspace.files.upload(&format!("{path}/.keep"), tokio::io::empty()).await.map(drop)
        }
        _ => Ok(()),
    }
}

fn context_without_waking(workspace: &Workspace) -> CallContext {
    workspace.context(Rights::Operator).without_waking()
}

/// `None` for a folder.
async fn open(workspace: &Workspace, path: &str) -> Result<Option<Box<FileContent>>, Error> {
    Ok(match workspace.files.download(&context_without_waking(workspace), path).await? {
        Download::File(file) => Some(file),
        Download::Folder => None,
    })
}

/// The file at `path` as text, in which bytes that are not UTF-8 are replaced.
pub async fn read_text(workspace: &Workspace, path: &str, max_bytes: usize) -> Result<String, Error> {
    let file = open(workspace, path).await?;
    let mut file = file.ok_or_else(|| ErrorKind::Invalid.error(format!("{path:?} is a folder")))?;
    let size = file.info().size;
    let mut bytes = Vec::new();
    if size > max_bytes as u64 {
        return Err(ErrorKind::TooLarge.error(format!("{path:?} has {size} bytes and may have {max_bytes}")));
    }
    let read = file.read_to_end(&mut bytes).await;
    read.map_err(|error| ErrorKind::Other.error(format!("cannot read {path:?}: {error}")))?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}
