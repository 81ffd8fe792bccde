//! What the kernel guards, where a backend has mounts: read-only folders, and hidden paths.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::content::{Content, digest_of};
use crate::disk::{self, Entry};
use crate::names::{self, Scope};
use crate::policy::Policy;

/// A protected folder that is read-only in a sandbox. What changes in it is not that sandbox's doing.
#[derive(Clone, Serialize, Deserialize)]
pub struct Seal {
    pub path: PathBuf,
    identity: (u64, u64),
}

impl Seal {
    /// Whether the sealed folder itself, wherever `path` leads now, has this content for `path`.
    pub fn vouches_for(&self, path: &Path, content: Option<&Content>) -> bool {
        let Ok(relative) = path.strip_prefix(&self.path) else { return false };
        let Ok(folder) = disk::pin(&self.path) else { return false };
        disk::identity(&folder).is_ok_and(|identity| identity == self.identity)
            && digest_of(Entry::find(folder.into(), relative).ok().and_then(|entry| entry.read()).as_ref())
                == digest_of(content)
    }
}

/// The folders at the top of the roots that can be read-only without getting in git's way, and a hold on each.
pub fn choose_seals(policy: &Policy) -> (Vec<Seal>, Vec<File>) {
    let mut folders = policy.read_only.clone();
    for root in policy.roots.iter().filter(|root| Some(*root) != policy.home.as_ref()) {
        folders.extend((!root.join(".git").is_symlink()).then(|| root.join(".git/hooks")));
        let entries = fs::read_dir(root).into_iter().flatten().flatten().map(|entry| entry.path());
        let whole: Vec<_> = entries.filter(|path| is_protected_throughout(path)).collect();
        if !whole.is_empty()
            && let Some(index) = index_of(root)
        {
            folders.extend(whole.into_iter().filter(|folder| !is_in_index(&index, folder)));
        }
    }
    let is_free = |folder: &PathBuf| {
        let mut exempt = policy.unprotected.iter().chain(&policy.roots).chain(&policy.state_dirs);
        policy.covers(folder) && folder.to_str().is_some() && !exempt.any(|inner| inner.starts_with(folder))
    };
    let seal = |path: PathBuf| {
        let held = disk::pin(&path).ok().filter(|held| held.metadata().is_ok_and(|found| found.is_dir()))?;
        Some((Seal { path, identity: disk::identity(&held).ok()? }, held))
    };
    folders.into_iter().filter(is_free).filter_map(seal).unzip()
}

fn is_protected_throughout(folder: &Path) -> bool {
    let Some(scope @ (Scope::Whole | Scope::Client)) = names::scope_of(folder) else { return false };
    let names: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect();
    !names.is_empty() && names.iter().all(|name| scope.includes(name))
}

/// The index of the repository that holds `root`, empty if there is none. `None` where paths cannot be searched in it.
fn index_of(root: &Path) -> Option<Vec<u8>> {
    let Some(top) = root.ancestors().find(|above| above.join(".git").exists()) else { return Some(Vec::new()) };
    match disk::read(top, &top.join(".git/index")) {
        // Version 4 shortens its paths, and a split index keeps them in another file.
        Some(Content::File { bytes, .. }) => Some(bytes)
            .filter(|bytes| matches!(bytes.get(7), Some(2 | 3)) && memchr::memmem::find(bytes, b"link\0\0").is_none()),
        None if top.join(".git").is_dir() => Some(Vec::new()),
        _ => None,
    }
}

/// git must be able to write the files that it tracks. This errs towards saying that it does.
fn is_in_index(index: &[u8], folder: &Path) -> bool {
    memchr::memmem::find(index, &[folder.file_name().unwrap_or_default().as_encoded_bytes(), b"/"].concat()).is_some()
}

/// A hidden path as it was when the sandbox started. A mount covers that file or folder, not one that takes its place.
pub struct Hidden {
    pub path: PathBuf,
    held: Option<File>,
}

impl Hidden {
    pub fn note(path: &Path) -> Self {
        Self { path: path.into(), held: disk::pin(path).ok() }
    }

    pub fn is_uncovered(&self) -> bool {
        let covered = self.held.as_ref().and_then(|held| disk::identity(held).ok());
        fs::symlink_metadata(&self.path).is_ok_and(|found| Some((found.dev(), found.ino())) != covered)
    }
}
