//! The file in an export that has its format and its records. Export and import put it to the same checks.

use std::fs;
use std::path::Path;

use anyhow::{Result, bail};
use napbox_base::{Error, ErrorKind};
use napbox_skills::ADDED_FOLDER;
use napbox_store::ExportedRecords;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::WorkspaceSettings;
use crate::server_set::changes::check_imported;

pub const NAME: &str = "napbox-workspace.json";
const FORMAT: u32 = 2;
const MAX_BYTES: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
pub struct Manifest<R = ExportedRecords> {
    format: u32,
    #[serde(flatten)]
    pub records: R,
}

impl Manifest {
    /// For the workspace whose folder is `root`.
    pub fn of(mut records: ExportedRecords, root: &Path) -> Self {
        // This list only spares wakes, and nothing bounds it.
        let mut bytes = 0;
        records.uploads.retain(|path| {
            bytes += json!(path).to_string().len() + ",\n    ".len();
            bytes <= MAX_BYTES / 2
        });
        // A skill whose original has been deleted by hand is no longer added.
        let is_present = |files| is_real_folder(&root.join(ADDED_FOLDER).join(files));
        records.skill_changes.retain(|_, change| change.files.clone().is_none_or(is_present));
        Self { format: FORMAT, records }
    }

    /// Format 1 says nothing of documents, which is not to say that there are none.
    pub fn covers_documents(&self) -> bool {
        self.format >= 2
    }

    pub fn to_json(&self) -> Result<Vec<u8>> {
        let json = serde_json::to_vec_pretty(self)?;
        if json.len() > MAX_BYTES {
            let why = format!("its records are over {} MiB; reset it, or remove some skills", MAX_BYTES >> 20);
            bail!(ErrorKind::TooLarge.error(why));
        }
        Ok(json)
    }

    pub fn read(top: &Path) -> Result<Self> {
        let path = top.join(NAME);
        if !path.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() <= MAX_BYTES as u64) {
            bail!(invalid(format!("it has no {NAME} of at most {} MiB", MAX_BYTES >> 20)));
        }
        let bytes = fs::read(path)?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let damaged = |error| invalid(format!("its {NAME} is damaged ({error})"));
        let Manifest { format, records: () } = serde_json::from_slice(json).map_err(damaged)?;
        if !(1..=FORMAT).contains(&format) {
            let why = format!("it has format {format} and this napbox knows up to {FORMAT}; upgrade napbox");
            bail!(ErrorKind::Invalid.error(why));
        }
        Ok(serde_json::from_slice(json).map_err(damaged)?)
    }

    /// Refuses records that could not have been made here, for the folders in `top`.
    pub fn check(&self, top: &Path) -> Result<()> {
        let records = &self.records;
        WorkspaceSettings::check(records)?;
        check_imported(&records.servers)?;
        let added = || records.skill_changes.values().filter_map(|change| change.files.as_ref());
        let mut names = records.skill_changes.keys().chain(records.skill_deliveries.keys()).chain(added());
        if let Some(name) = names.find(|name| Path::new(name).file_name() != Some(name.as_ref()) || name.contains('\0'))
        {
            bail!(invalid(format!("it names {name:?}, which is no skill's folder")));
        }
        added().try_for_each(|files| require_real_folder(top, &format!("{ADDED_FOLDER}/{files}")))
    }
}

/// The host opens these by path, so a link would lead it anywhere.
pub fn require_real_folder(top: &Path, path: &str) -> Result<()> {
    if !is_real_folder(&top.join(path)) {
        bail!(invalid(format!("its `{path}` is not a folder")));
    }
    Ok(())
}

fn is_real_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

pub fn invalid(cause: String) -> Error {
    ErrorKind::Invalid.error(format!("{cause}; give a file that `napbox workspace export` wrote"))
}
