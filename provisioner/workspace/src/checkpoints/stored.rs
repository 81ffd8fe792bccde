//! The workdir and the home where only the history has them: in a sleeping remote workspace, and in a new fork.
//!
//! The host's folders hold what is mirrored and what was uploaded since, and that comes first. Everything here blocks.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use napbox_base::{SKILLS_FOLDER, Staging};
use napbox_history::{HOME, Manifest, Names, WORKDIR};
use napbox_shared::tracking::{
    BString, Change, ContentSink, ContentSource, Entries, Folders, Tracker, Updates, ancestors_of, beneath, is_within,
};

use crate::mirror::{Scope, reset_folders};
use crate::{Site, coverage};

/// The tracked paths that the host always has itself.
pub fn mirrored(site: &Site) -> Vec<BString> {
    let paths = reset_folders().into_iter().chain(Scope::new(&site.config()).context_files);
    paths.map(|path| coverage::within(WORKDIR, Path::new(&path))).collect()
}

/// Those of them whose changes in the sandbox the host takes.
pub fn mirrored_both_ways(site: &Site) -> Vec<BString> {
    let paths = Scope::new(&site.config()).context_files.into_iter().chain([SKILLS_FOLDER.into()]);
    paths.map(|path| coverage::within(WORKDIR, Path::new(&path))).collect()
}

pub fn is_mirrored(mirrored: &[BString], path: &[u8]) -> bool {
    mirrored.iter().any(|folder| is_within(path, folder))
}

/// The workdir and the home in `manifest`.
fn own_entries(site: &Site, manifest: &Manifest) -> Result<Entries> {
    let objects = &site.host.collector.store.objects;
    let mut entries = manifest.within(objects, HOME.as_bytes())?;
    entries.append(&mut manifest.within(objects, WORKDIR.as_bytes())?);
    Ok(entries)
}

pub fn without_mirrored(site: &Site, manifest: &Manifest) -> Result<Entries> {
    let mirrored = mirrored(site);
    let mut entries = own_entries(site, manifest)?;
    entries.retain(|path, _| !is_mirrored(&mirrored, path));
    Ok(entries)
}

/// A look at these lays the host's folders over the last manifest.
pub struct StoredFolders {
    site: Arc<Site>,
    entries: Entries,
}

impl StoredFolders {
    pub fn new(site: Arc<Site>, entries: Entries) -> Self {
        Self { site, entries }
    }
}

impl Folders for StoredFolders {
    fn is_quiet(&self) -> bool {
        false
    }

    fn look(&mut self, _: &[BString], store: &mut dyn ContentSink) -> io::Result<Updates> {
        let mut rules = coverage::own_rules_on_host(&self.site.config(), &self.site.folders());
        rules.max_file_bytes = u64::MAX;
        let on_host = Tracker::new(rules, Entries::new(), None).look(&[], store)?;
        let mirrored = mirrored(&self.site);
        let mut updates = Updates::new();
        for path in self.entries.keys().filter(|path| is_mirrored(&mirrored, path) && !on_host.contains_key(*path)) {
            updates.insert(path.clone(), None);
        }
        for (path, entry) in on_host.into_iter().filter_map(|(path, entry)| Some((path, entry?))) {
            let old = self.entries.get(&path);
            // The host's folder is only there for what is in it.
            if old.is_some_and(|old| old.is_like(&entry) || (old.is_folder() && entry.is_folder())) {
                continue;
            }
            updates.extend(self.entries.range(beneath(&path)).map(|(inner, _)| (inner.clone(), None)));
            updates.insert(path, Some(entry));
        }
        for (path, entry) in updates.clone() {
            _ = match entry {
                Some(entry) => self.entries.insert(path, entry),
                None => self.entries.remove(&path),
            };
        }
        Ok(updates)
    }

    fn apply(&mut self, _: &[Change], _: bool, _: &mut dyn ContentSource) -> io::Result<Vec<BString>> {
        Err(io::Error::other("the sandbox has just ended; try again"))
    }
}

/// Lays out in the host's workdir what is mirrored of `manifest`, with the folders that lead to it.
pub fn copy_mirrored(site: &Site, manifest: &Manifest) -> Result<()> {
    let objects = &site.host.collector.store.objects;
    let mut entries = Entries::new();
    for path in mirrored(site) {
        entries.append(&mut manifest.within(objects, &path)?);
        for folder in ancestors_of(&path).filter(|folder| *folder != WORKDIR) {
            let entry = manifest.get(objects, folder)?.filter(|_| entries.contains_key(&path));
            entries.extend(entry.map(|entry| (folder.into(), entry)));
        }
    }
    objects.copy_to(entries, &[(WORKDIR, &site.folders().workdir)])
}

/// Lays out the workdir and the home of `manifest` in a new folder, under their areas' names. Fails if it lacks any.
pub fn copy_out(site: &Site, manifest: &Manifest, names: &Names) -> Result<Staging> {
    let entries = own_entries(site, manifest)?;
    names.refuse_incomplete(&entries)?;
    let staging = Staging::new(&site.config().state_dir)?;
    let [workdir, home] = [WORKDIR, HOME].map(|area| staging.path().join(area));
    site.host.collector.store.objects.copy_to(entries, &[(WORKDIR, &workdir), (HOME, &home)]).map(|()| staging)
}
