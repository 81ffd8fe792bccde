//! Protection through mounts: read-only folders and hidden paths.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::content::is_same;
use crate::finder::list;
use crate::git::index::Index;
use crate::names::{self, Scope};
use crate::{Content, NameInFolder, Policy, disk, git};

/// A protected folder that is read-only in a sandbox, which therefore cannot have made changes in it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Seal {
    pub path: PathBuf,
    identity: (u64, u64),
}

impl Seal {
    /// Whether the sealed folder itself, wherever `path` leads now, has this content for `path`.
    pub fn has_content(&self, path: &Path, content: Option<&Content>) -> bool {
        let Ok(relative) = path.strip_prefix(&self.path) else { return false };
        let Ok(folder) = disk::pin(&self.path) else { return false };
        !has_hard_links(path)
            && disk::identity(&folder).is_ok_and(|identity| identity == self.identity)
            && is_same(NameInFolder::find(folder, relative).ok().and_then(|entry| entry.read()).as_ref(), content)
    }
}

/// The top-level folders that can be read-only without breaking git, and an open handle on each.
///
/// A folder is left out if one of its `protected` files has another hard link, which would stay writable.
pub fn choose_seals<'a>(policy: &Policy, protected: impl Iterator<Item = &'a PathBuf>) -> (Vec<Seal>, Vec<File>) {
    let mut folders = policy.read_only.clone();
    for root in policy.roots.iter().filter(|root| Some(*root) != policy.home.as_ref()) {
        folders.extend((!root.join(".git").is_symlink()).then(|| root.join(".git/hooks")));
        folders.extend(git::is_git_dir(root, None).then(|| root.join("hooks")));
        let entries = list(root).into_iter().map(|name| root.join(name));
        let whole: Vec<_> = entries.filter(|path| is_protected_throughout(path)).collect();
        if !whole.is_empty()
            && let Some(index) = Index::of(root)
        {
            folders.extend(whole.into_iter().filter(|folder| !index.tracks_files_in(folder)));
        }
    }
    let linked: Vec<_> = protected.filter(|file| has_hard_links(file)).collect();
    let is_free = |folder: &PathBuf| {
        let mut exempt =
            policy.unprotected.iter().chain(&policy.roots).chain(&policy.state_dirs).chain(linked.iter().copied());
        policy.covers(folder) && folder.to_str().is_some() && !exempt.any(|inner| inner.starts_with(folder))
    };
    let seal = |path: PathBuf| {
        let held = disk::pin(&path).ok().filter(|held| held.metadata().is_ok_and(|found| found.is_dir()))?;
        Some((Seal { path, identity: disk::identity(&held).ok()? }, held))
    };
    folders.into_iter().filter(is_free).filter_map(seal).unzip()
}

fn has_hard_links(file: &Path) -> bool {
    fs::symlink_metadata(file).is_ok_and(|found| found.is_file() && found.nlink() > 1)
}

fn is_protected_throughout(folder: &Path) -> bool {
    let Some(scope @ (Scope::Whole | Scope::Client)) = names::scope_of(folder) else { return false };
    let names = list(folder);
    !names.is_empty() && names.iter().all(|name| scope.includes(name))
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

    pub fn exists(&self) -> bool {
        self.held.is_some()
    }

    pub fn is_uncovered(&self) -> bool {
        let covered = self.held.as_ref().and_then(|held| disk::identity(held).ok());
        fs::symlink_metadata(&self.path).is_ok_and(|found| Some((found.dev(), found.ino())) != covered)
    }
}
