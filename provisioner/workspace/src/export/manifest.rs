//! The file in an export that holds its format version and records. Export and import validate it the same way.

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
    /// `root` is the workspace's folder.
    pub fn of(mut records: ExportedRecords, root: &Path) -> Self {
        // The list of uploads is unbounded and only avoids wakes, so it is safe to truncate.
        let mut bytes = 0;
        records.uploads.retain(|path| {
            bytes += json!(path).to_string().len() + ",\n    ".len();
            bytes <= MAX_BYTES / 2
        });
        // Omit an added skill whose stored files were deleted by hand.
        let is_present = |files| is_real_folder(&root.join(ADDED_FOLDER).join(files));
        records.skill_changes.retain(|_, change| change.files.clone().is_none_or(is_present));
        Self { format: FORMAT, records }
    }

    /// Format 1 does not include documents, so importing it must leave the existing ones in place.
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

    /// Rejects records that napbox could not have written, or that name skill folders missing from `top`.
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

/// The host opens these folders by path, so a symlink could redirect it anywhere.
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
