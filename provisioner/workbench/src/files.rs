//! Reads, lists and removes a project's files. None of it starts a sandbox.

use std::fs::{self, File, Permissions};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use napbox_base::{blocking, remove_if_present};
use rustix::fs::{CWD, FileType, renameat};
use serde::Serialize;
use serde_json::{Value, json};

use crate::folder::kind;
use crate::refusal::refuse;
use crate::{Ecosystem, Folder, InnerPath, Project};

pub const DEFAULT_PAGE_BYTES: u64 = 100_000;
pub const MAX_PAGE_BYTES: u64 = 4 << 20;
/// Moving a folder needs write permission on it, which a run may have removed.
const MOVABLE: u32 = 0o700;

/// Up to `max_bytes` from `offset` on: as `text`, ending with a whole character, or else as `base64`.
pub fn page(mut file: File, offset: u64, max_bytes: u64) -> Result<Value> {
    let size = file.metadata()?.len();
    if !(1..=MAX_PAGE_BYTES).contains(&max_bytes) {
        refuse!(InvalidArgument, "`max_bytes` must be from 1 to {MAX_PAGE_BYTES}; read on with `offset`");
    }
    if offset > size {
        refuse!(InvalidArgument, "`offset` is past the end of the file, which has {size} bytes");
    }
    let mut content = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(max_bytes).read_to_end(&mut content)?;
    if let Err(error) = str::from_utf8(&content)
        && error.error_len().is_none()
        && error.valid_up_to() > 0
        && offset + (content.len() as u64) < size
    {
        content.truncate(error.valid_up_to());
    }
    let end = offset + content.len() as u64;
    let mut page =
        json!({ "bytes": size, "offset": offset, "truncated": end < size, "next_offset": (end < size).then_some(end) });
    match str::from_utf8(&content) {
        Ok(text) if !text.contains('\0') => page["text"] = text.into(),
        _ => page["base64"] = BASE64_STANDARD.encode(content).into(),
    }
    Ok(page)
}

/// Whether `path`, relative to the project's root, is `.git` or a folder of installed packages.
pub fn is_git_or_dependencies(path: &Path) -> bool {
    path == Path::new(".git") || Ecosystem::is_installed_folder(path)
}

#[derive(Default, Serialize)]
pub struct Listing {
    pub file_count: u64,
    pub bytes: u64,
    pub files: Vec<String>,
    pub next_offset: Option<u64>,
}

/// The files and links in the project, or beneath `path` in it.
pub fn list(project: &Folder, path: Option<&InnerPath>, offset: u64, limit: u64) -> Result<Listing> {
    let inner = path.map(|path| project.folder(path)).transpose()?;
    let mut listing = Listing::default();
    let top = path.map_or(Path::new(""), AsRef::as_ref);
    let end = offset.saturating_add(limit);
    inner.as_ref().unwrap_or(project).walk(&mut |found| {
        if found.kind() == FileType::Directory {
            return Ok(path.is_some() || !is_git_or_dependencies(found.path));
        }
        if (offset..end).contains(&listing.file_count) {
            listing.files.push(top.join(found.path).to_string_lossy().into_owned());
        }
        listing.file_count += 1;
        listing.bytes += found.size();
        Ok(false)
    })?;
    listing.next_offset = (end < listing.file_count).then_some(end);
    Ok(listing)
}

/// Removes a file, a link or a whole folder.
pub async fn remove_path(project: Project, path: InnerPath) -> Result<()> {
    let is_in_use = Ecosystem::is_installed_folder(path.as_ref());
    let no_runs = if is_in_use { Some(project.lock_out_runs().await?) } else { None };
    let locks = (no_runs, project.lock_for_change().await?);
    blocking(move || {
        let _locks = locks;
        let folder = project.open()?;
        let staging = project.workbench.staging()?;
        let Some(stat) = folder.stat(&path)? else {
            refuse!(NotFound, "the project `{}` has no `{path}`; code_project_list shows its files", project.name);
        };
        let (parent, name) = folder.parent_of(path.as_ref(), false)?;
        if kind(&stat) == FileType::Directory {
            // Even if it has just become a symlink, this stays beneath `parent`. A failure shows in the rename.
            let mode = cap_std::fs::Permissions::from_std(Permissions::from_mode(MOVABLE));
            cap_std::fs::Dir::from_std_file(parent.try_clone()?).set_permissions(name, mode).ok();
        }
        renameat(parent, name, CWD, staging.path().join("removed")).with_context(|| format!("cannot remove `{path}`"))
    })
    .await
}

/// Removes the project with its receipts. Its runs and the tools made from it stay.
pub async fn remove_project(project: Project) -> Result<()> {
    let locks = (project.lock_out_runs().await?, project.lock_for_change().await?, project.workbench.lock().await?);
    blocking(move || {
        let staging = project.workbench.staging()?;
        fs::set_permissions(&project.path, Permissions::from_mode(MOVABLE)).ok();
        staging.discard(&project.path).with_context(|| format!("cannot remove {}", project.path.display()))?;
        remove_if_present(&project.records)?;
        drop(locks);
        Ok(())
    })
    .await
}
