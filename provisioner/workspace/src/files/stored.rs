//! Reads and lists files that only the history has on this host. `None` means that it takes the sandbox after all.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, bail};
use napbox_history::{Manifest, Objects, WORKDIR};
use napbox_shared::MAX_LINKS;
use napbox_shared::tracking::{BString, ByteSlice, Content, Entry, ancestors_of, beneath, is_within, parent_of};

use super::Files;
use super::modes::Modes;
use crate::checkpoints::stored::{is_mirrored, mirrored};
use crate::coverage::within;
use crate::host_files::{Area, NEVER_NEW, READ, failure, not_a_folder};
use crate::{FileInfo, FileKind, FileList, FileQuery, HostFiles, WorkspacePath};

/// Everything here blocks.
pub(super) struct StoredFiles<'a> {
    files: &'a HostFiles,
    objects: &'a Objects,
    manifest: Manifest,
    mirrored: Vec<BString>,
}

impl Files {
    pub(super) async fn in_history<T: Send + 'static>(
        &self,
        work: impl FnOnce(&StoredFiles<'_>) -> Result<Option<T>> + Send + 'static,
    ) -> Result<Option<T>> {
        if !self.lifecycle.checkpoints.is_stored().await {
            return Ok(None);
        }
        let reading = self.on_host(|site, files| {
            let timeline = site.timeline();
            let objects = &timeline.store.objects;
            let manifest = Manifest::load(objects, timeline.last()?.unwrap_or_default().manifest)?;
            work(&StoredFiles { files, objects, manifest, mirrored: mirrored(site) })
        });
        // The sandbox may have what a purge has just removed, or a power cut has damaged.
        let is_damage = |error: &anyhow::Error| !error.chain().any(|cause| cause.is::<napbox_base::Error>());
        reading.await.or_else(|error| if is_damage(&error) { Ok(None) } else { Err(error) })
    }
}

impl StoredFiles<'_> {
    /// The inner `None` is a folder.
    pub fn open(&self, located: &WorkspacePath) -> Result<Option<Option<(FileInfo, File)>>> {
        let Some((located, entry)) = self.resolve(located)? else { return Ok(None) };
        // A link may lead to a file that was uploaded since.
        match (self.files.open(&located), entry) {
            (Ok(opened), _) => Ok(Some(opened)),
            (Err(error), None) => Err(error),
            (_, Some(entry)) if entry.is_folder() => Ok(Some(None)),
            (_, Some(entry)) if entry.mode & READ == 0 => {
                Err(failure("read", &located)(io::ErrorKind::PermissionDenied.into()))
            }
            (_, Some(entry)) => {
                let file = entry.digest().map(|digest| self.objects.open(digest)).transpose()?;
                let file = file.filter(|file| file.metadata().is_ok_and(|found| found.len() == entry.size));
                Ok(file.map(|file| Some((self.info(&located.path, &entry), file))))
            }
        }
    }

    pub fn list(&self, located: &WorkspacePath, query: &FileQuery) -> Result<Option<FileList>> {
        let limit = query.checked_limit()?;
        let Some((located, folder)) = self.resolve(located)? else { return Ok(None) };
        let on_host = self.files.list(&located, query);
        let Some(folder) = folder else { return on_host.map(Some) };
        if !folder.is_folder() && on_host.is_err() {
            bail!(not_a_folder(&located.name()));
        }
        let mut list =
            on_host.unwrap_or_else(|_| FileList::page(Vec::new(), limit, false, std::time::SystemTime::now()));
        let mut page: BTreeMap<_, _> = list.entries.into_iter().map(|info| (info.path.clone(), info)).collect();
        let top = within(WORKDIR, &located.path);
        let never_new = NEVER_NEW.map(|name| within(WORKDIR, name.as_ref()));
        let is_noise = |path: &[u8], entry: &Entry| {
            located.is_top() && never_new.iter().any(|folder| is_within(path, folder)) || entry.is_prepared_link(path)
        };
        let is_unseen = |(path, entry): (&BString, &Entry)| {
            entry.is_folder() && (*path == top || (query.since.is_some() && is_within(path, &top)))
        };
        list.incomplete |= self.manifest.omitted(self.objects)?.iter().any(is_unseen);
        let range = beneath(&top);
        let cursor = format!("{WORKDIR}/{}", query.after.as_deref().unwrap_or_default());
        let mut taken = 0;
        for row in self.manifest.starting_at(self.objects, range.start.as_slice().max(cursor.as_bytes())) {
            let (path, entry) = row?;
            if path >= range.end || taken > limit {
                break;
            }
            let is_wanted = match query.since {
                Some(since) => !entry.is_folder() && entry.changed() >= since && !is_noise(&path, &entry),
                None => parent_of(&path) == Some(top.as_bstr()),
            };
            let name = path.get(WORKDIR.len() + 1..).filter(|_| is_wanted && !is_mirrored(&self.mirrored, &path));
            match name.map(str::from_utf8) {
                Some(Ok(name)) if query.after.as_deref().is_none_or(|after| name > after) => {
                    page.entry(name.into()).or_insert_with(|| self.info(name.as_ref(), &entry));
                    taken += 1;
                    if page.len() > limit + 1 {
                        page.pop_last();
                    }
                }
                Some(Err(_)) => list.incomplete = true,
                _ => {}
            }
        }
        let mut merged = FileList::page(page.into_values().collect(), limit, list.incomplete, list.as_of);
        merged.next = merged.next.or(list.next);
        Ok(Some(merged))
    }

    /// Whether a file can be staged at `located` without hiding a stored folder, or passing a stored file or link.
    pub fn has_room_for(&self, located: &WorkspacePath) -> Result<bool> {
        let path = within(WORKDIR, &located.path);
        for folder in ancestors_of(&path) {
            if self.manifest.get(self.objects, folder)?.is_some_and(|entry| !entry.is_folder()) {
                return Ok(false);
            }
        }
        Ok(!self.manifest.get(self.objects, &path)?.is_some_and(|entry| entry.is_folder()))
    }

    pub fn modes_at(&self, located: &WorkspacePath) -> Result<Modes> {
        let mode_of =
            |path| anyhow::Ok(self.manifest.get(self.objects, &within(WORKDIR, path))?.map(|entry| entry.mode));
        let folder = located.path.ancestors().skip(1).find_map(|folder| mode_of(folder).transpose()).transpose()?;
        Ok(Modes { old: mode_of(&located.path)?, folder })
    }

    /// Follows the stored links. The entry is `None` where only the host could have the path.
    fn resolve(&self, located: &WorkspacePath) -> Result<Option<(WorkspacePath, Option<Entry>)>> {
        let mut located = located.clone();
        'links: for _ in 0..MAX_LINKS {
            if located.area != Area::Workdir || is_mirrored(&self.mirrored, &within(WORKDIR, &located.path)) {
                return Ok(Some((located, None)));
            }
            let mut entry = None;
            for step in located.path.ancestors().collect::<Vec<_>>().into_iter().rev() {
                entry = self.manifest.get(self.objects, &within(WORKDIR, step))?;
                match entry.as_ref().map(|entry| &entry.content) {
                    Some(Content::Link(target)) => {
                        let rest = located.path.strip_prefix(step)?;
                        let path = step.parent().unwrap_or(step).join(OsStr::from_bytes(target)).join(rest);
                        let Some(next) = self.files.layout.locate(&path) else { return Ok(None) };
                        located = next;
                        continue 'links;
                    }
                    Some(Content::Omitted(_)) => return Ok(None),
                    _ => {}
                }
            }
            return Ok(Some((located, entry)));
        }
        Ok(None)
    }

    fn info(&self, path: &Path, entry: &Entry) -> FileInfo {
        let (sandbox_path, kind) = (self.files.layout.sandbox_path(path), FileKind::of(entry.mode));
        FileInfo { path: path.display().to_string(), sandbox_path, kind, size: entry.size, modified: entry.modified() }
    }
}
