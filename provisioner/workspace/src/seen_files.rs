//! Which version of each of the user's files the agent has seen, so that `write` does not replace an edit unnoticed.
//!
//! A change during one of the agent's commands or edits counts as its own. Any other may be the user's.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use napbox_base::blocking;
use parking_lot::Mutex;

use crate::Site;
use crate::host_files::{Area, Layout};

/// Each command looks at all of them twice.
const MAX_FILES: usize = 500;

/// By real path on the host, the least recently seen first. It outlasts sleep, which is when users edit.
#[derive(Default)]
pub struct Versions(Mutex<IndexMap<PathBuf, Version>>);

/// A file's inode, size and change time.
#[derive(Clone, Copy, PartialEq)]
pub struct Version(u64, u64, i64, i64);

pub struct SeenFiles {
    site: Arc<Site>,
    versions: Arc<Versions>,
}

impl SeenFiles {
    pub(crate) fn new(site: Arc<Site>, versions: Arc<Versions>) -> Self {
        Self { site, versions }
    }

    /// `None` unless `path`, as a tool takes it, is a file in one of the user's writable folders.
    pub(crate) async fn version_of(&self, path: &str) -> Option<(PathBuf, Version)> {
        let sandbox = &self.site.config().sandbox;
        let folders: Vec<_> =
            Some(sandbox.writable_folders().cloned().collect()).filter(|all: &Vec<_>| !all.is_empty())?;
        let on_host = match Layout::new(sandbox, self.site.workdir().await).locate_for_tool(path.as_ref()) {
            Some(located) => match located.area {
                Area::Mount(name) => sandbox.mounts.iter().find(|mount| mount.name == name)?.source.join(located.inner),
                Area::Project => located.path,
                Area::Workdir => return None,
            },
            None => sandbox.project.as_deref().unwrap_or("/".as_ref()).join(path),
        };
        let look = move || {
            // A link that the sandbox made must not tell it when other files change.
            let real =
                on_host.canonicalize().ok().filter(|real| folders.iter().any(|folder| real.starts_with(folder)))?;
            Version::of(&real).map(|version| (real, version))
        };
        blocking(move || Ok(look())).await.ok()?
    }

    pub(crate) fn note(&self, seen: Option<(PathBuf, Version)>) {
        let Some((path, version)) = seen else { return };
        let mut versions = self.versions.0.lock();
        versions.shift_remove(&path);
        versions.insert(path, version);
        if versions.len() > MAX_FILES {
            versions.shift_remove_index(0);
        }
    }

    /// Whether the file has changed since the agent saw it. It says so once for each change.
    pub(crate) async fn take_unseen_change(&self, path: &str) -> bool {
        let Some((path, version)) = self.version_of(path).await else { return false };
        self.versions.0.lock().get_mut(&path).is_some_and(|seen| std::mem::replace(seen, version) != version)
    }

    /// Counts what changes during `work` as seen, except in files that had an unseen change already.
    pub(crate) async fn as_own_change<T>(&self, work: impl Future<Output = T>) -> T {
        let mut current = self.versions.0.lock().clone();
        if current.is_empty() {
            return work.await;
        }
        let before = blocking(move || {
            current.retain(|path, seen| Version::of(path) == Some(*seen));
            Ok(current)
        });
        let current = before.await.unwrap_or_default();
        let outcome = work.await;
        let versions = self.versions.clone();
        let after = blocking(move || {
            for (path, before) in current {
                if let Some(now) = Version::of(&path).filter(|now| *now != before) {
                    versions.0.lock().entry(path).and_modify(|seen| *seen = now);
                }
            }
            Ok(())
        });
        after.await.ok();
        outcome
    }
}

impl Version {
    fn of(path: &Path) -> Option<Self> {
        let file = path.symlink_metadata().ok()?;
        Some(Self(file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    }
}
