//! The format of an export: a whole workspace as one tar.gz. Everything here blocks.

mod documents;
mod manifest;
mod pace;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use napbox_base::archive::unpack_trees;
use napbox_base::{Staging, block_on, remove_if_present};
use napbox_shared::tree::{Limits, Packer, open_parent};
use napbox_shared::{atomic, prepared};
use napbox_skills::{ADDED_FOLDER, Access};
use napbox_store::{Delivery, WorkspaceStore};

use crate::mirror::OUTGOING;
use crate::server_set::entry_without_secrets;
use crate::{Deliveries, HostFiles};
pub use documents::DocumentFilter;
use manifest::{Manifest, require_real_folder};
pub use pace::Pace;

/// The same names are used in an export and in a workspace's root folder.
const FOLDERS: [&str; 3] = ["workdir", "home", ADDED_FOLDER];
/// A subfolder of the workspace's root, holding a validated export that is about to replace the workspace.
pub const INCOMING: &str = "incoming";
pub const LIMITS: Limits = Limits::OF_A_WORKSPACE;

/// Carries out a recorded import. Every step is idempotent.
pub fn adopt_incoming(store: &WorkspaceStore) -> Result<()> {
    let root = store.folders().root;
    let incoming = root.join(INCOMING);
    for folder in FOLDERS.iter().filter(|folder| incoming.join(folder).exists()) {
        remove_if_present(&root.join(folder))?;
        atomic::rename(&incoming.join(folder), &root.join(folder))?;
    }
    remove_if_present(&root.join(OUTGOING))?;
    let manifest = Manifest::read(&incoming)?;
    if manifest.covers_documents() {
        let top = incoming.clone();
        block_on(store.change_documents(move |stored| stored.replace_rows(documents::read(&top)?)))?;
    }
    block_on(store.import_records(manifest.records))?;
    block_on(store.record_erasure(None))?;
    remove_if_present(&incoming)
}

/// Copies of the workdir and the home where the host has only those, and the deliveries as they were before.
pub struct Fetched {
    pub folders: Vec<PathBuf>,
    pub deliveries: BTreeMap<String, Delivery>,
}

/// Packs into a nameless file, at its `pace`. It holds no lock while it packs the sandbox's files.
pub fn pack(
    store: &WorkspaceStore,
    files: &HostFiles,
    skills: &Deliveries,
    fetched: Fetched,
    filter: DocumentFilter,
    pace: Pace,
) -> Result<File> {
    let root = store.folders().root;
    let no_skill_is_added = skills.view(Access::Read)?;
    // The records come before the files, so that a skill that is delivered meanwhile does not look deleted.
    let no_delivery = skills.due.lock();
    let mut manifest = Manifest::of(block_on(store.export_records(entry_without_secrets))?, &root);
    drop(no_delivery);
    if !fetched.folders.is_empty() {
        manifest.records.skill_deliveries = fetched.deliveries;
    }
    manifest.check(&root)?;
    let output = GzEncoder::new(BufWriter::new(files.stage_file()?), Compression::fast());
    let mut packer = Packer::new(pace.of(output), LIMITS);
    let json = manifest.to_json()?;
    let lines = files.stage_file()?;
    packer.add_file(manifest::NAME, json.len() as u64, &json[..])?;
    if let size @ 1.. = documents::export(store, &lines, filter)? {
        packer.add_file(documents::NAME, size, lines)?;
    }
    let mut add = |folder: &str, copy: Option<&PathBuf>| {
        let path = copy.cloned().unwrap_or_else(|| root.join(folder));
        let Ok((parent, name)) = open_parent(&path) else { return Ok(()) };
        let adding = prepared::paths_in(&path).and_then(|it| packer.add_tree(&parent, name, folder.as_ref(), &it));
        adding.with_context(|| format!("in its {folder}"))
    };
    let [workdir, home, added_skills] = FOLDERS;
    add(added_skills, None)?;
    drop(no_skill_is_added);
    add(workdir, fetched.folders.first())?;
    add(home, fetched.folders.get(1))?;
    let mut packed = packer.finish()?.output.finish()?.into_inner()?;
    packed.rewind()?;
    Ok(packed)
}

/// Returns a staging folder whose [`INCOMING`] is fsynced, and holds the manifest and all of [`FOLDERS`].
pub fn unpack(input: &mut dyn Read, state_dir: &Path, filter: DocumentFilter) -> Result<Staging> {
    let staging = Staging::new(state_dir)?;
    let top = staging.path().join(INCOMING);
    fs::create_dir(&top)?;
    unpack_trees(input, &top, LIMITS)?;
    let manifest = Manifest::read(&top)?;
    for folder in FOLDERS {
        fs::create_dir(top.join(folder)).ok();
        require_real_folder(&top, folder)?;
    }
    manifest.check(&top)?;
    if manifest.covers_documents() {
        documents::check(&top, filter)?;
    }
    atomic::sync_tree(&top).context("cannot write it to the disk")?;
    Ok(staging)
}
